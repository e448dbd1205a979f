"""Progress bars. Import this only where one is drawn, since tqdm is slow to load."""

import threading

from tqdm import tqdm

__all__ = ["tqdm"]

# Its own lock is one between processes, which newer Pythons report as leaked when the command ends.
tqdm.set_lock(threading.RLock())

from hypothesis import given
from hypothesis import strategies as st

from gridden_agent.runner.claims import Ledger
from gridden_core.consoles import Claim, Share

SHARES = st.lists(
    st.builds(Share, st.sampled_from([None, 0, 1, 3]), st.integers(0, 2)), min_size=1, max_size=2
)


@given(st.lists(st.tuples(st.sampled_from("abcdef"), SHARES), max_size=30))
def test_no_core_or_card_is_given_twice_and_every_claim_gets_its_turn(moves):
    ledger, granted, numbers = Ledger(4, 2), {}, []

    def answer(name, shares):
        def take(reply):
            if reply.claimed:
                granted[name] = list(zip(shares, reply.claimed.spots, strict=True))
                numbers.append(reply.claimed.number)

        return take

    for name, shares in moves:
        if name in ledger.claimants:
            granted.pop(name, None)
            ledger.release(name)
        else:
            ledger.claim(name, Claim(shares, [1, 2]), answer(name, shares))
        for task in (1, 2):
            here = [(share, spot) for its in granted.values() for share, spot in its if spot.task == task]
            assert sum(4 if share.cpus is None else share.cpus for share, _ in here) <= 4
            cards = [card for _, spot in here for card in spot.cards]
            assert len(set(cards)) == sum(share.gpus for share, _ in here) and set(cards) <= {0, 1}
    while granted:
        ledger.release(granted.popitem()[0])
    assert not ledger.claimants
    assert numbers == list(range(len(numbers)))

"""Which GPUs an allocation's tasks can open, and the names by which CUDA then knows them."""

from gridden_agent.channel import Device, Settings
from gridden_core.jobs import pack_env
from gridden_core.orders import Grant
from gridden_core.resources import ids_of


def may_open(grant: Grant) -> list[str]:
    """The tasks of a gang reach each other's cards, or NCCL would lose its direct path between them."""
    return grant.gang_gpus or ids_of(grant.resources, "GPU")


def denied(grant: Grant, settings: Settings) -> frozenset[Device]:
    allowed = may_open(grant)
    needed = {device for gpu in settings.gpus if gpu.id in allowed for device in gpu.devices}
    return frozenset(device for gpu in settings.gpus for device in gpu.devices) - needed


def defaults(grant: Grant) -> dict[bytes, bytes]:
    """TensorFlow and JAX would take nearly all of a card's memory at their start, though it is shared."""
    is_share = any(kind == "GPU" and amount < 1 for kind, _, amount in grant.resources)
    return (
        {b"TF_FORCE_GPU_ALLOW_GROWTH": b"true", b"XLA_PYTHON_CLIENT_PREALLOCATE": b"false"}
        if is_share
        else {}
    )


def variables(grant: Grant, settings: Settings, closed: frozenset[Device]) -> bytes:
    """CUDA counts only the cards that it can open."""
    own, uuids = dict.fromkeys(ids_of(grant.resources, "GPU")), {gpu.id: gpu.uuid for gpu in settings.gpus}
    counted = [gpu.id for gpu in settings.gpus if closed.isdisjoint(gpu.devices)]
    names = uuids if settings.gpus_by_uuid else {id_: str(index) for index, id_ in enumerate(counted)}
    return pack_env(
        {
            b"CUDA_DEVICE_ORDER": b"PCI_BUS_ID",
            b"CUDA_VISIBLE_DEVICES": ",".join(names.get(id_, id_) for id_ in own).encode(),
            b"GRIDDEN_GPUS": ",".join(uuids.get(id_, id_) for id_ in own).encode(),
        }
    )

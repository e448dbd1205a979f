"""NVML at its worst."""

from tests.gpus.stand_in import (
    HANG,
    INVALID_ARGUMENT,
    LOST,
    NOT_SUPPORTED,
    UNKNOWN,
    VERSION_MISMATCH,
    card,
    cards,
    fault,
    mig_slice,
    process,
)
from tests.harness import wait_until


def test_a_lost_card_is_withdrawn_alone_and_the_others_go_by_uuid(host):
    host.start(*cards(3))

    host.has(*cards(3), fault("GPU-1", LOST))
    wait_until(lambda: host.offered() == ["0", "2"])
    assert (host.machine().state, host.gpu("1").withheld) == ("ready", "NVML says: GPU is lost")
    assert host.given(2) == ["GPU-0", "GPU-2"]
    assert host.nvml_finding() == "FAIL NVML GPU 1: NVML says: GPU is lost"


def test_cards_keep_their_ids_when_an_agent_starts_beside_a_lost_one(host):
    host.start(*cards(4), fault("GPU-1", LOST), CUDA_VISIBLE_DEVICES="1,2")
    assert host.offered() == ["2"]
    assert host.given(1) == ["GPU-2"]

    host.has(*cards(4))
    wait_until(lambda: host.offered() == ["1", "2"])
    assert host.given(2) == ["1", "2"]


def test_a_card_on_which_nvml_hangs_is_withdrawn_while_heartbeats_go_on(host):
    host.start(*cards(2))

    host.has(*cards(2), fault("GPU-1", HANG, "*Utilization*"))
    wait_until(lambda: host.offered() == ["0"])
    assert (host.gpu("1").withheld, host.gpu("1").use_percent) == ("NVML hangs on it", None)
    assert host.given(1) == ["GPU-0"]
    assert "box is unreachable" not in host.cluster.log("master")

    host.has(*cards(2))
    wait_until(lambda: host.offered() == ["0", "1"])


def test_a_mismatched_driver_is_named_and_the_cores_still_work(host):
    host.start(*cards(2), fault("host", VERSION_MISMATCH))

    assert (host.offered(), host.machine().state) == ([], "ready")
    assert "version mismatch" in host.machine().reason
    assert host.given(1, gpus=0) == [""]
    finding = host.nvml_finding()
    assert finding.startswith("FAIL NVML no GPU is offered") and "version mismatch" in finding


def test_a_field_that_is_not_supported_is_unknown_and_the_card_is_used(host):
    fields = ("*MemoryInfo*", "*Utilization*", "*MigMode", "*Name", "*Processes*", "*PciInfo*")
    only_first_version = [fault("GPU-1", NOT_SUPPORTED, "*MemoryInfo_v2"), process("GPU-1", 50)]
    host.start(*cards(2), *(fault("GPU-0", NOT_SUPPORTED, field) for field in fields), *only_first_version)

    unknown = host.gpu("0")
    assert (unknown.model, unknown.mem_mb, unknown.used_mem_mb, unknown.use_percent) == ("", None, None, None)
    assert host.gpu("1").used_mem_mb == 50
    assert host.given(2) == ["0", "1"]
    assert host.nvml_finding() == "ok NVML 2 GPUs"


def test_no_library_means_no_gpus_and_no_complaint(host, tmp_path):
    (tmp_path / "libnvidia-ml.so.1").touch()  # cannot be loaded, and hides a real one
    host.env["LD_LIBRARY_PATH"] = str(tmp_path)
    host.start()

    assert (host.machine().gpus, host.machine().reason, host.machine().envhard.get("gpu")) == ([], "", None)
    assert host.nvml_finding() == "ok NVML no NVIDIA GPU on this host"


def test_one_reading_that_fails_is_unknown_and_no_more(host):
    cut = [card("GPU-cut", 2, mig=True), mig_slice("MIG-a", "GPU-cut"), mig_slice("MIG-b", "GPU-cut")]
    faults = [fault("GPU-0", UNKNOWN, "*Utilization*"), fault("MIG-a", INVALID_ARGUMENT, "*MigDeviceHandle*")]
    host.start(card("GPU-0", 0), card("GPU-1", 1, model="GeForce \udcf8\udc95"), *cut, *faults)

    assert host.offered() == ["0", "1", "MIG-b"]
    assert (host.gpu("0").use_percent, host.gpu("0").mem_mb, host.gpu("1").model) == (None, 81920, "")


def test_errors_of_a_card_withhold_it_but_not_those_that_a_program_causes(host):
    host.start(*cards(3))

    host.has(*cards(3), "xid GPU-0 31", "xid GPU-0 13", "xid GPU-1 79", "ecc GPU-2 2")
    wait_until(lambda: host.offered() == ["0"])
    assert "Xid 79" in host.gpu("1").withheld and "2 uncorrected ECC errors" in host.gpu("2").withheld
    host.has(*cards(3))
    host.cluster.restart("box")
    wait_until(lambda: host.offered() == ["0", "2"])
    host.cluster.run("machine", "resume", "box")
    wait_until(lambda: host.offered() == ["0", "1", "2"])


def test_a_driver_that_is_upgraded_under_the_agent_withholds_the_cards(host):
    host.start(*cards(2), process("GPU-0", 10))

    host.has(*cards(2), fault("host", VERSION_MISMATCH, "nvmlInit*"))
    wait_until(lambda: host.offered() == [])
    assert "version mismatch" in host.gpu("1").withheld


def test_a_drained_machine_leaves_its_cards_alone_and_sees_what_was_changed(host):
    host.start(*cards(1))

    host.cluster.run("machine", "drain", "box")
    wait_until(lambda: "its cards can be reset" in host.machine().reason)
    assert not host.nvml_users()
    host.has(card("GPU-0", mig=True), mig_slice("MIG-a", "GPU-0"))
    host.cluster.run("machine", "resume", "box")
    assert host.given(1) == ["MIG-a"]


def test_ids_stay_when_a_card_drops_out_of_nvmls_list(host):
    host.start(*cards(3))

    host.has(*cards(3)[1:])
    host.cluster.restart("box")
    wait_until(lambda: host.offered() == ["1", "2"])
    assert (host.given(2), host.gpu("0").withheld) == (["GPU-1", "GPU-2"], "NVML no longer lists it")

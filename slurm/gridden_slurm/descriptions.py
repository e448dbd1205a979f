"""What `scontrol show` prints of a job, a node and a partition: lines of NAME=VALUE words."""

import os

from gridden import Entry, JobInfo, MachineInfo
from gridden_core import patterns
from gridden_slurm import fields, hostlists, ids, nodes, states
from gridden_slurm.nodes import NULL
from gridden_slurm.spellings import span, stamp


def of_job(entry: Entry, info: JobInfo) -> list[str]:
    array, labels = ids.array_of(entry), entry.labels
    in_array = f" ArrayJobId={array[0]} ArrayTaskId={ids.task_text(entry)}" if array else ""
    output, eligible = _path(info.output, entry) or NULL, info.begin or entry.submitted
    return [
        f"JobId={ids.raw(entry)}{in_array} JobName={entry.name}",
        f"UserId={entry.owner} Nice={fields.slurms_nice(entry)}",
        f"Account={fields.account(entry)} QOS={fields.qos(entry)}",
        f"JobState={states.in_queue(entry)} Reason={states.reason(entry)} Dependency={labels.get('dependency', NULL)}",
        f"Requeue={int(fields.may_requeue(entry))} Restarts={fields.restarts(entry)}",
        f"ExitCode={states.exit_code(entry)}",
        f"RunTime={span(fields.elapsed_s(entry))} TimeLimit={span(entry.time_limit)}",
        f"SubmitTime={stamp(entry.submitted, 'Unknown')} EligibleTime={stamp(eligible, 'Unknown')}",
        f"StartTime={stamp(entry.started, 'Unknown')} EndTime={stamp(fields.end(entry), 'Unknown')}",
        f"Partition={fields.partition(entry)}",
        f"NodeList={fields.node_list(entry)}",
        *(f"BatchHost={it}" for it in entry.machines[:1]),
        f"NumNodes={fields.nodes(entry)} NumCPUs={fields.cpus(entry)} NumTasks={sum(fields.tasks_per_node(entry))}",
        f"TRES={fields.tres(entry)}",
        f"MinCPUsNode={fields.cpus_per_node(entry)} MinMemoryNode={fields.memory(entry)}",
        f"Features={labels.get('constraint', NULL)}",
        f"Command={entry.command or NULL}",
        f"WorkDir={entry.cwd or NULL}",
        *([f"Comment={labels['comment']}"] if "comment" in labels else []),
        f"StdErr={_path(info.error, entry) or output}",
        f"StdOut={output}",
    ]


def of_node(machine: MachineInfo, partitions: list[str]) -> list[str]:
    cpus, booked = nodes.cpus(machine), nodes.booked_cpus(machine)
    return [
        f"NodeName={machine.name}",
        f"CPUAlloc={booked} CPUTot={cpus} CPULoad={machine.load:.2f}",
        f"AvailableFeatures={nodes.features(machine)}",
        f"Gres={nodes.gres(machine)}",
        f"GresUsed={nodes.gres(machine, booked=True)}",
        f"NodeAddr={machine.ip} NodeHostName={machine.name}",
        f"RealMemory={nodes.memory(machine)} AllocMem={nodes.booked_memory(machine)}",
        f"State={nodes.state(machine).upper()}",
        f"Partitions={','.join(partitions)}",
        f"CfgTRES={_tres([machine])}",
        *([] if nodes.is_up(machine) else [f"Reason={nodes.reason(machine)}"]),
    ]


def of_partition(name: str, is_default: bool, machines: list[MachineInfo]) -> list[str]:
    return [
        f"PartitionName={name}",
        f"AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL Default={'YES' if is_default else 'NO'}",
        "DefaultTime=NONE MaxNodes=UNLIMITED MaxTime=UNLIMITED MinNodes=0 MaxCPUsPerNode=UNLIMITED",
        f"Nodes={hostlists.compress(it.name for it in machines) or NULL}",
        f"State=UP TotalCPUs={sum(map(nodes.cpus, machines))} TotalNodes={len(machines)}",
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED",
        f"TRES={_tres(machines)}",
    ]


def _tres(machines: list[MachineInfo]) -> str:
    cpus, mib, gpus = (
        sum(map(nodes.cpus, machines)),
        sum(map(nodes.memory, machines)),
        sum(len(it.gpus) for it in machines),
    )
    return f"cpu={cpus},mem={mib}M,node={len(machines)}" + (f",gres/gpu={gpus}" if gpus else "")


def _path(pattern: str, entry: Entry) -> str:
    index, machine = entry.tasks[0][0] if entry.tasks else 1, entry.machines[0] if entry.machines else "%N"
    its = patterns.Fields(entry.job, entry.name, index, entry.attempt or 1, ids.raw(entry), machine)
    return pattern and os.path.join(entry.cwd, os.fsdecode(patterns.expand(os.fsencode(pattern), its)))

"""Which of a job's attributes its clone gets, and which belong to the old job's own life."""

import re

from htmedic.schedd.queue import ClassAd
from htmedic.schedd.reading import old_syntax
from htmedic.schedd.steering import unsteered

_EXACT = """
    ClusterId ProcId GlobalJobId QDate ServerTime MyType TargetType User OsUser JobStatus EnteredCurrentStatus
    HoldReason HoldReasonCode HoldReasonSubCode ReleaseReason RemoveReason RemoveReasonCode CompletionDate
    VacateReason VacateReasonCode VacateReasonSubCode RequeueReason ExitCode ExitSignal ExitStatus ExitBySignal ExitReason
    JobCoreDumped TerminationPending ToE ImageSize MemoryUsage ResidentSetSize ProportionalSetSizeKb CpusUsage GPUsUsage
    GPUsAverageUsage GPUsMemoryUsage AssignedGPUs ScratchDirFileCount ExecuteDirWasEncrypted BytesSent BytesRecvd NetworkIn
    NetworkOut IOWait JobStartDate JobLastStartDate JobRunCount JobFinishedHookDone JobDisconnectedDate FirstJobMatchDate
    InitialWaitDuration ShadowBday CurrentHosts OrigMaxHosts ClaimId PublicClaimId TransferKey TransferSocket StartdIpAddr
    StartdPrincipal StarterIpAddr StartdSendsAlives StatsLifetimeStarter TotalSubmitProcs TotalSuspensions JobSubmitMethod
    SubmitVersion CondorVersion CondorPlatform RemoteHost RemoteSlotID RemotePool RemoteSysCpu RemoteUserCpu
    RemoteWallClockTime LocalSysCpu LocalUserCpu JobPid JobState SpooledOutputFiles TransferringInput TransferringOutput
    TransferQueued TransferInputStats TransferOutputStats TransferInputFileCounts TransferInFinished TransferInStarted
    TransferInQueued TransferOutFinished TransferOutStarted TransferOutQueued GridJobId GridJobStatus Managed JobSetId
    NumCkpts NumRestarts NumSystemHolds NumJobStarts NumJobMatches NumJobCompletions NumJobReconnects NumShadowStarts
    NumShadowExceptions NumHolds NumHoldsByReason NumVacates NumVacatesByReason NumVacatesPreExecution NumPids
    NumVacatesByReasonPreExecution NumInputTransferStarts NumOutputTransferStarts LastJobStatus LastJobLeaseRenewal
    LastMatchTime LastPublicClaimId LastRemoteHost LastRemotePool LastRemoteWallClockTime LastSuspensionTime LastVacateTime
    LastReleaseReason LastCkptTime LastCkptServer LastHoldReason LastHoldReasonCode LastHoldReasonSubCode
    CommittedTime CommittedSlotTime CommittedSuspensionTime CumulativeSlotTime CumulativeSuspensionTime
    CumulativeRemoteSysCpu CumulativeRemoteUserCpu CumulativeTransferTime RecentStatsLifetimeStarter
    CpusProvisioned MemoryProvisioned DiskProvisioned GPUsProvisioned ProvisionedResources
    NumJobCoolDowns JobCoolDownExpiration RetryRequestMemoryIndex RetryRequestDiskIndex RequestedCatalogs
    RequestedCatalogIDs LastShadowException StdoutMtime StderrMtime TotalJobReconnectAttempts AllRemoteHosts
    GridResourceUnavailableTime StageOutStart StageOutFinish OSHomeDir JobAbortEventLogged JobPreparingTasks
""".lower().split()
# Narrow on purpose: an owner's own +NumEvents or +LastRun must survive.
_FAMILIES = re.compile(
    r"AuthToken|AutoCluster|JobCurrent|JobCheckpoint|LastRejMatch|MachineAttr\w+\d|(Recent)?Block(Read|Write)|MATCH_"
    r"|(Pre|Post)CmdExit(BySignal|Code|Signal)$"
    r"|Activation\w*Duration|x509UserProxy.|HTMedic.|\w+_RAW$",
    re.IGNORECASE,
)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SAFE_FOR_SUBMIT = re.compile(r"[^$\x00-\x1f\x7f]*[^$\x00-\x1f\x7f\\]")
_DROPPED = frozenset(_EXACT)
STASHES = {"PeriodicRelease": "HTMedicPeriodicRelease", "Requirements": "HTMedicRequirements"}


def inherited(ad: ClassAd) -> dict[str, str]:
    """By name, in old ClassAd syntax. An undefined attribute is as good as an absent one."""
    return {
        name: source
        for name, source in unsteered(old_syntax(ad)).items()
        if name.lower() not in _DROPPED
        and _NAME.fullmatch(name)
        and not _FAMILIES.match(name)
        and source != "undefined"
    }


def disarmed(wanted: dict[str, str]) -> dict[str, str]:
    """The same job, unable to start even if someone releases it. What it takes to run is kept under other names."""
    by_name = {name.lower(): source for name, source in wanted.items()}
    kept = {stash: by_name[name.lower()] for name, stash in STASHES.items() if name.lower() in by_name}
    others = {name: source for name, source in wanted.items() if name.lower() not in map(str.lower, STASHES)}
    return others | kept | {"Requirements": "false"}


def safe_for_submit(source: str) -> bool:
    """The submit language would expand `$(X)` and `$ENV(X)` on this host. Such values are written by an edit instead."""
    return _SAFE_FOR_SUBMIT.fullmatch(source) is not None


def corrections(wanted: dict[str, str], clone: ClassAd) -> dict[str, str]:
    """The edits that make the clone's attributes those wanted, and cancel the defaults that submitting added."""
    found = {name.lower(): (name, source) for name, source in inherited(clone).items()}
    stashed = old_syntax(clone) if wanted.keys() & STASHES.values() else {}
    found |= {name.lower(): (name, stashed[name]) for name in wanted.keys() & stashed.keys() & set(STASHES.values())}
    edits = {name: source for name, source in wanted.items() if found.pop(name.lower(), ("", ""))[1] != source}
    return edits | {name: "undefined" for name, _ in found.values()}

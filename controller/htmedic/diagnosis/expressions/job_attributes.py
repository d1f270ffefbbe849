"""The attributes of a job to which HTCondor gives a meaning, beside those in `subjects` that measure its use."""

import re

_NAMES = frozenset(
    """ClusterId ProcId GlobalJobId QDate Owner User OsUser NTDomain AcctGroup AcctGroupUser AccountingGroup NiceUser
    MyType TargetType CondorVersion CondorPlatform JobBatchName JobBatchId JobDescription JobSetId JobSetName
    JobSubmitMethod TotalSubmitProcs JobStatus LastJobStatus JobUniverse JobPrio PreJobPrio1 PreJobPrio2 PostJobPrio1
    PostJobPrio2 EnteredCurrentStatus CompletionDate JobLastStartDate Cmd Args Arguments Env Environment Iwd In Out Err
    UserLog UserLogUseXML JobAdInformationAttrs JobNotification NotifyUser EmailAttributes ExecutableSize CoreSize
    StackSize BufferSize BufferBlockSize KillSig KillSigTimeout RemoveKillSig HoldKillSig Requirements Rank RequestCpus
    RequestGPUs RequestVirtualMemory RequireGPUs Cpus CpusProvisioned GPUs GPUsProvisioned GPUsMinMemory
    GPUsMinCapability GPUsMaxCapability GPUsMinRuntime ConcurrencyLimits MinHosts MaxHosts CurrentHosts OrigMaxHosts
    AllowedJobDuration AllowedExecuteDuration JobLeaseDuration JobMaxVacateTime MaxJobRetirementTime KeepClaimIdle
    NextJobStartDelay JobMaxRetries JobSuccessExitCode SuccessCheckpointExitCode TimerRemove LeaveJobInQueue
    JobCoolDownExpiration DeferralTime DeferralWindow DeferralPrepTime CronMinute CronHour CronDayOfMonth CronMonth
    CronDayOfWeek CronWindow CronPrepTime ReleaseReason RemoveReason CumulativeSuspensionTime CommittedSuspensionTime
    CommittedSlotTime CumulativeTransferTime TotalSuspensions LastSuspensionTime LastVacateTime LastMatchTime
    LastJobLeaseRenewal LastRemoteHost RemoteHost RemotePool LocalUserCpu LocalSysCpu NumCkpts NumRestarts NumPids
    NumJobMatches NumJobCompletions NumJobReconnects NumJobCoolDowns NumInputTransferStarts NumOutputTransferStarts
    MaxTransferInputMB MaxTransferOutputMB ShouldTransferFiles WhenToTransferOutput TransferExecutable TransferIn
    TransferOut TransferErr TransferInput TransferInputSizeMB TransferOutput TransferOutputRemaps TransferPlugins
    TransferCheckpoint OutputDestination PreserveRelativePaths StreamOut StreamErr StageInStart StageInFinish
    StageOutStart StageOutFinish EncryptExecuteDirectory FileSystemDomain ScratchDirFileCount JobMachineAttrs
    JobMachineAttrsHistoryLength LastMatchListLength WantGracefulRemoval WantParallelScheduling WantIOProxy WantDocker
    WantContainer DockerImage ContainerImage GridResource GridJobId JobVMMemory JobVM_VCPUS
    DelegateJobGSICredentialsLifetime""".lower().split()
)
_FAMILIES = re.compile(
    r"Periodic(Hold|Release|Remove|Vacate)|OnExit(Hold|Remove)|(Last)?HoldReason|VacateReason|DAGMan|DAGNode|DAGParent"
    r"|DAG_|JobCurrent|JobMaterialize|RetryRequest|AutoCluster|x509UserProxy",
    re.IGNORECASE,
)


def is_htcondors(name: str) -> bool:
    return name.lower() in _NAMES or _FAMILIES.match(name) is not None

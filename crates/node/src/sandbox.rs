//! Confines the broker and the vault, so that breaking into the broker yields no key.
//!
//! Landlock limits each to its own files, and stops it from tracing or signalling anything outside
//! itself. seccomp allows a list of system calls and fails the rest. The vault can make no socket,
//! and the broker no Unix socket, which is what keeps it from the admin socket.

use std::path::Path;

use anyhow::Result;

/// What name lookups read. The broker may read each as the file that it was when the broker started.
pub(crate) const NAME_LOOKUP: &[&str] =
    &["/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf"];

/// What a process is confined to.
#[derive(Debug, Clone, Copy)]
pub enum Confinement<'a> {
    /// The files and sockets that it has open already.
    Vault,
    /// The same, and calls on the session that it has with OP-TEE.
    OpteeVault,
    /// This folder, the network, and the files that name lookups read.
    Broker(&'a Path),
}

/// Keeps this process's memory out of core dumps and away from other processes of the same user.
pub fn hide_memory() -> Result<()> {
    use rustix::process::{Resource, Rlimit, setrlimit};
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}

/// Confines this thread, and all that it starts, for good. Call it before there are others.
///
/// If the system cannot do it all, that is an error when `required` and a warning otherwise.
pub fn confine(confinement: Confinement<'_>, required: bool) -> Result<()> {
    #[cfg(target_os = "linux")]
    let outcome = linux::restrict_files(confinement).and(linux::restrict_calls(confinement));
    #[cfg(not(target_os = "linux"))]
    let outcome = Err(anyhow::anyhow!("only Linux can confine {confinement:?}"));
    match outcome {
        Err(error) if required => anyhow::bail!(
            "cannot set up the sandbox: {error}\nhint: use Linux 5.13 or later with Landlock on, or \
             accept the risk with `required = false` under [sandbox] in sealmq.toml"
        ),
        Err(error) => tracing::warn!("running without the whole sandbox: {error}"),
        Ok(()) => {}
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;

    use anyhow::{Result, ensure};
    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
        path_beneath_rules,
    };
    use libc::*;
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    use super::{Confinement, NAME_LOOKUP};

    /// From Linux's `tee.h`.
    const TEE_IOC_INVOKE: u64 = 0x8010_a403;
    const TEE_IOC_CLOSE_SESSION: u64 = 0x8004_a405;
    const NEWEST: ABI = ABI::V6;
    const LIBRARIES: &[&str] = &["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

    #[rustfmt::skip]
    const BOTH: &[c_long] = &[
        SYS_read, SYS_readv, SYS_pread64, SYS_write, SYS_writev, SYS_pwrite64, SYS_lseek, SYS_close,
        SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate, SYS_flock,
        SYS_fstat, SYS_newfstatat, SYS_statx,
        SYS_accept4, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_setsockopt, SYS_shutdown, SYS_ppoll,
        SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_madvise, SYS_mprotect,
        SYS_futex, SYS_sched_yield, SYS_getrandom, SYS_clock_gettime, SYS_clock_nanosleep,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
        SYS_getpid, SYS_gettid, SYS_exit, SYS_exit_group,
        #[cfg(target_arch = "x86_64")] SYS_poll,
    ];

    #[rustfmt::skip]
    const BROKER: &[c_long] = &[
        SYS_getdents64, SYS_mkdirat, SYS_renameat, SYS_renameat2, SYS_unlinkat,
        SYS_connect, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_sendmsg, SYS_sendmmsg,
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_uname,
        SYS_set_robust_list, SYS_rseq, SYS_sched_getaffinity,
        #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
        #[cfg(target_arch = "x86_64")] SYS_mkdir,
        #[cfg(target_arch = "x86_64")] SYS_rename,
        #[cfg(target_arch = "x86_64")] SYS_unlink,
    ];

    pub fn restrict_files(confinement: Confinement<'_>) -> Result<()> {
        let mut rules = Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?;
        if let Confinement::Broker(folder) = confinement {
            let read = AccessFs::ReadFile | AccessFs::ReadDir;
            let write =
                AccessFs::WriteFile | AccessFs::Truncate | AccessFs::MakeReg | AccessFs::RemoveFile;
            rules = rules
                .add_rules(path_beneath_rules([folder], read | write))?
                .add_rules(path_beneath_rules(NAME_LOOKUP.iter().chain(LIBRARIES), read))?;
        }
        ensure!(
            rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced,
            "this kernel has no Landlock"
        );
        Ok(())
    }

    pub fn restrict_calls(confinement: Confinement<'_>) -> Result<()> {
        let when = |index, test, value: u64| {
            SeccompRule::new(vec![SeccompCondition::new(
                index,
                SeccompCmpArgLen::Dword,
                test,
                value,
            )?])
        };
        let any_of = |index, values: &[u64]| {
            values
                .iter()
                .map(|value| when(index, SeccompCmpOp::Eq, *value))
                .collect::<Result<Vec<_>, _>>()
        };
        let mut rules: BTreeMap<_, _> = BOTH.iter().map(|call| (*call, Vec::new())).collect();
        let mut requests = vec![FIONBIO as _, FIONREAD as _];
        if let Confinement::OpteeVault = confinement {
            requests.extend([TEE_IOC_INVOKE, TEE_IOC_CLOSE_SESSION]);
        }
        rules.insert(SYS_ioctl, any_of(1, &requests)?);
        // The other commands, and O_ASYNC, can have the kernel signal another process.
        let commands = [F_GETFD, F_SETFD, F_GETFL, F_DUPFD_CLOEXEC, F_OFD_GETLK, F_OFD_SETLK];
        let mut fcntl = any_of(1, &commands.map(|command| command as u64))?;
        fcntl.push(SeccompRule::new(vec![
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, F_SETFL as _)?,
            SeccompCondition::new(
                2,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::MaskedEq(O_ASYNC as _),
                0,
            )?,
        ])?);
        rules.insert(SYS_fcntl, fcntl);
        rules.insert(SYS_tgkill, any_of(0, &[std::process::id().into()])?);
        if let Confinement::Broker(_) = confinement {
            rules.extend(BROKER.iter().map(|call| (*call, Vec::new())));
            // Before its third version, Landlock sees truncation only as part of opening to write.
            let flags =
                |mask: c_int, value: c_int| when(2, SeccompCmpOp::MaskedEq(mask as _), value as _);
            // Some C libraries count O_PATH in O_ACCMODE.
            let mode = O_WRONLY | O_RDWR;
            rules.insert(
                SYS_openat,
                vec![flags(O_TRUNC, 0)?, flags(mode, O_WRONLY)?, flags(mode, O_RDWR)?],
            );
            rules.insert(SYS_socket, any_of(0, &[AF_INET as _, AF_INET6 as _])?);
            rules.insert(SYS_prctl, any_of(0, &[PR_SET_NAME as _])?);
            rules.insert(
                SYS_clone,
                vec![when(0, SeccompCmpOp::MaskedEq(CLONE_THREAD as _), CLONE_THREAD as _)?],
            );
        }
        // "Not implemented" makes the C library fall back, as from clone3 to clone.
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Errno(ENOSYS as _),
            SeccompAction::Allow,
            std::env::consts::ARCH.try_into()?,
        )?;
        Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
    }
}

//! The emulated Arm machine that `scripts/tests/optee` has built, with OP-TEE in its secure world.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use memchr::memmem::Finder;

use crate::common::{rig, stdout, wait_for};

/// The firmware puts U-Boot 512 MiB in.
const MEMORY: &str = "576M";
const BOOT_PATIENCE: Duration = Duration::from_secs(180);
/// The guest is slow, and slower still on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(900);
const END: &str = "the command ended with ";

/// Dropping it cuts its power.
pub struct Guest {
    qemu: Child,
    shell: BufReader<UnixStream>,
    folder: PathBuf,
}

/// What outlives a boot: a disk, and the one loopback port that leads to the same port inside.
pub struct Machine {
    pub folder: tempfile::TempDir,
    pub port: u16,
}

impl Machine {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut format = Command::new("mkfs.ext4");
        format.args(["-q", "-E", "lazy_itable_init=0"]).arg(folder.path().join("disk")).arg("1G");
        stdout(format.output().unwrap());
        Self { folder, port: rig::free_port().unwrap() }
    }

    pub fn boot(&self, cores: u8) -> Guest {
        let images = std::env::var("SEALMQ_GUEST").expect("run this with scripts/tests/optee");
        let (folder, port) = (self.folder.path(), self.port);
        for stale in ["memory", "shell"] {
            drop(fs::remove_file(folder.join(stale)));
        }
        let listener = UnixListener::bind(folder.join("shell")).unwrap();
        // The secure world's memory is a device of its own, and so is not in the file.
        let options = format!(
            "-machine virt,secure=on,gic-version=3,acpi=off,memory-backend=normal -cpu cortex-a57 \
             -smp {cores} -object memory-backend-file,id=normal,size={MEMORY},mem-path=memory,share=on \
             -display none -monitor none -no-reboot -serial file:normal.log -serial file:secure.log \
             -drive file=disk,format=raw,if=virtio,cache=unsafe \
             -netdev user,id=net,hostfwd=tcp:127.0.0.1:{port}-:{port} \
             -device virtio-net-pci,netdev=net,romfile= -device virtio-serial-pci \
             -chardev socket,id=shell,path=shell -device virtserialport,chardev=shell"
        );
        let mut command = Command::new("qemu-system-aarch64");
        command.current_dir(folder).args(options.split_whitespace()).stdin(Stdio::null());
        for (option, file) in
            [("-bios", "firmware.bin"), ("-kernel", "kernel"), ("-initrd", "initrd")]
        {
            command.arg(option).arg(Path::new(&images).join(file));
        }
        let qemu = command.args(["-append", "console=ttyAMA0 quiet panic=-1"]).spawn().unwrap();
        listener.set_nonblocking(true).unwrap();
        let (shell, _) = wait_for(|| listener.accept().ok()).unwrap();
        shell.set_read_timeout(Some(BOOT_PATIENCE)).unwrap();
        let mut guest = Guest { qemu, shell: BufReader::new(shell), folder: folder.into() };
        // What is written before the guest opens its port is lost.
        assert_eq!(guest.line(), "ready\n");
        guest.shell.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        guest
    }
}

impl Guest {
    /// Runs a shell command that must succeed, and gives what it printed.
    pub fn run(&mut self, command: &str) -> String {
        let (succeeded, said) = self.try_run(command);
        assert!(succeeded, "`{command}` failed in the guest:\n{said}");
        said
    }

    /// Runs one that must fail.
    pub fn fail(&mut self, command: &str) -> String {
        let (succeeded, said) = self.try_run(command);
        assert!(!succeeded, "`{command}` succeeded in the guest:\n{said}");
        said
    }

    /// Which of `needles` are in the normal world's memory, all of it, as it goes on running.
    pub fn search(&self, needles: &[impl AsRef<[u8]>]) -> Vec<bool> {
        const OVERLAP: usize = 64;
        let finders: Vec<_> = needles.iter().map(Finder::new).collect();
        let (mut memory, mut found) =
            (File::open(self.folder.join("memory")).unwrap(), vec![false; needles.len()]);
        let zeros = vec![0; OVERLAP + (256 << 10)];
        let mut window = zeros.clone();
        while memory.read_exact(&mut window[OVERLAP..]).is_ok() {
            // Most of it has never been used.
            if window != zeros {
                for (finder, found) in finders.iter().zip(&mut found) {
                    *found |= finder.find(&window).is_some();
                }
            }
            window.copy_within(256 << 10.., 0);
        }
        found
    }

    fn try_run(&mut self, command: &str) -> (bool, String) {
        writeln!(self.shell.get_ref(), "{{ {command}\n}} </dev/null; echo \"{END}$?\"").unwrap();
        let mut said = String::new();
        loop {
            said += &self.line();
            if let Some((said, status)) = said.split_once(END) {
                return (status == "0\n", said.into());
            }
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.shell.read_line(&mut line).is_ok_and(|len| len > 0), "the guest has stopped");
        line
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            drop(writeln!(self.shell.get_ref(), "tail -n 30 *.log >/dev/console"));
            std::thread::sleep(Duration::from_secs(1));
            for log in ["normal.log", "secure.log"] {
                let text = fs::read(self.folder.join(log)).unwrap_or_default();
                eprintln!(
                    "{log} ends:\n{}",
                    crate::common::text(&text[text.len().saturating_sub(5000)..])
                );
            }
        }
        drop(self.qemu.kill().and(self.qemu.wait()));
    }
}

//! The sockets on which clients arrive, and the check that they are this user's.

use std::fmt;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt::{self, Timeout};
use tracing::warn;

use crate::peer;

/// Loopback TCP, a Unix socket, or both.
pub struct Listeners {
    tcp: Vec<TcpListener>,
    unix: Option<(UnixListener, PathBuf)>,
}

/// A connection from this user.
pub(crate) enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Listeners {
    /// Listens on `port` of each loopback address, and at `path`.
    pub fn bind(port: Option<u16>, path: Option<&Path>) -> Result<Self> {
        let mut listeners = Self { tcp: Vec::new(), unix: None };
        if let Some(port) = port {
            listeners.tcp = bind_loopback(port).map_err(|error| {
                anyhow!("cannot listen on port {port}: {error}\nhint: choose another with --listen")
            })?;
        }
        if let Some(path) = path {
            let listener = bind_unix(path).map_err(|error| {
                anyhow!(
                    "cannot listen at {}: {error}\nhint: give --socket a short, unused path in a folder that exists",
                    path.display()
                )
            })?;
            listeners.unix = Some((listener, path.into()));
        }
        Ok(listeners)
    }

    /// Waits up to `timeout`, and gives the connections that have come from this user.
    pub(crate) fn accept(&self, timeout: Duration) -> Result<Vec<Socket>> {
        let unix = self.unix.iter().map(|(listener, _)| listener);
        let all = self.tcp.iter().map(AsFd::as_fd).chain(unix.clone().map(AsFd::as_fd));
        let mut all: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        match poll(&mut all, Some(&timeout.try_into()?)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let tcp = self.tcp.iter().map(|listener| {
            let (stream, peer) = listener.accept()?;
            stream.set_nodelay(true)?;
            Ok((peer::owner(peer, stream.local_addr()?), Socket::Tcp(stream)))
        });
        let unix = unix.map(|listener| {
            let (stream, _) = listener.accept()?;
            Ok((Some(sockopt::socket_peercred(&stream)?.uid.as_raw()), Socket::Unix(stream)))
        });
        let me = rustix::process::geteuid().as_raw();
        let admitted = tcp.chain(unix).filter_map(|arrival: io::Result<_>| {
            match arrival {
                Ok((Some(user), socket)) if user == me => return Some(socket),
                Ok((Some(user), _)) => warn!(
                    "refused a connection from user {user}\nhint: run the client as user {me}, like this proxy"
                ),
                Ok((None, _)) => warn!("refused a connection whose user cannot be told"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => {
                    warn!("cannot take a connection: {error}");
                    std::thread::sleep(timeout);
                }
            }
            None
        });
        Ok(admitted.collect())
    }
}

impl fmt::Display for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tcp = self.tcp.iter().flat_map(TcpListener::local_addr).map(|it| it.to_string());
        let unix = self.unix.iter().map(|(_, path)| path.display().to_string());
        f.write_str(&tcp.chain(unix).collect::<Vec<_>>().join(", "))
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.unix.iter().for_each(|(_, path)| drop(fs::remove_file(path)));
    }
}

impl Socket {
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => (&*stream).read(buffer),
            Self::Unix(stream) => (&*stream).read(buffer),
        }
    }

    pub fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Tcp(stream) => (&*stream).write_all(bytes),
            Self::Unix(stream) => (&*stream).write_all(bytes),
        }
    }

    pub fn set_timeout(&self, which: Timeout, timeout: Option<Duration>) -> io::Result<()> {
        Ok(sockopt::set_socket_timeout(self.fd(), which, timeout)?)
    }

    pub fn shutdown(&self, how: Shutdown) {
        drop(match self {
            Self::Tcp(stream) => stream.shutdown(how),
            Self::Unix(stream) => stream.shutdown(how),
        });
    }

    fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        }
    }
}

/// `localhost` names both addresses, so another user must not be left the second to listen on.
fn bind_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    let mut listeners = vec![TcpListener::bind((Ipv4Addr::LOCALHOST, port))?];
    match TcpListener::bind(SocketAddr::from((
        Ipv6Addr::LOCALHOST,
        listeners[0].local_addr()?.port(),
    ))) {
        Ok(listener) => listeners.push(listener),
        Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
        Err(_) => {} // This machine has no IPv6.
    }
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    Ok(listeners)
}

/// Until the mode is set, it is the check of each peer that keeps others out.
fn bind_unix(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|it| it.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

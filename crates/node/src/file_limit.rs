//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Lets this process open as many files as the system allows it.
pub fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, running out of descriptors is reported where it happens.
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
}

//! Notices when the sandboxed broker may have lost the means to look names up.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::thread;
use std::time::Duration;

use super::Event;
use crate::{Site, sandbox};

const LOOK: Duration = Duration::from_secs(1);

type Inodes = Vec<Option<(u64, u64)>>;

/// Landlock binds to files and not to names, so only a new broker can read a replaced resolv.conf.
/// A restart disconnects every client, so it waits until a link is down.
pub(super) fn watch(site: &Site, mut readable: Inodes, events: &Sender<Event>) {
    let is_cut_off = || site.status().is_ok_and(|it| it.links().any(|(_, link)| !link.connected));
    loop {
        thread::sleep(LOOK);
        let latest = inodes(sandbox::NAME_LOOKUP);
        if latest != readable && is_cut_off() && events.send(Event::LookupReplaced).is_ok() {
            readable = latest;
        }
    }
}

/// The file that each path leads to now.
pub(super) fn inodes(paths: &[impl AsRef<Path>]) -> Inodes {
    paths.iter().map(|path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_replaced_behind_a_link_is_noticed_and_one_edited_in_place_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let [link, file, new] = ["link", "file", "new"].map(|name| folder.path().join(name));
        fs::write(&file, "a").and_then(|()| std::os::unix::fs::symlink(&file, &link)).unwrap();
        let before = inodes(&[&link]);
        fs::write(&file, "b").unwrap();
        assert_eq!(inodes(&[&link]), before);
        fs::write(&new, "c").and_then(|()| fs::rename(&new, &file)).unwrap();
        assert_ne!(inodes(&[&link]), before);
    }
}

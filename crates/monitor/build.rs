//! Lists the page's files, so that a release build carries them within itself.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root =
        PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default()).join("web/public");
    let mut list = String::new();
    println!("cargo::rerun-if-changed=build.rs");
    // A debug build reads them from disk, so that an edit shows at once.
    if env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_none() {
        println!("cargo::rerun-if-changed=web/public");
        walk(&root, "", &mut list)?;
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("page.rs"), format!("&[{list}]"))
}

fn walk(folder: &Path, prefix: &str, list: &mut String) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, name) = (entry.path(), format!("{prefix}/{}", entry.file_name().display()));
        if path.is_dir() {
            walk(&path, &name, list)?;
        } else {
            *list += &format!("({name:?}, include_bytes!({path:?})),");
        }
    }
    Ok(())
}

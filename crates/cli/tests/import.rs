//! `sealmq device import`, on lists as people save them.

mod shell;

use serde_json::{Value, json};
use shell::Shell;

const IMPORT: &str = "device import list.csv --site site --out beds";
const CLEAN: &str =
    "name,topic,suite\nbed-1,w/1/#,\nbed-2,w/2/ecg;w/2/spo2,aes-128-gcm;aegis-128l\n";

fn site_with(list: impl AsRef<[u8]>) -> Shell {
    let shell = Shell::new();
    shell.init("site", "");
    shell.write("list.csv", list);
    shell
}

fn devices(shell: &Shell) -> Vec<Value> {
    let mut members = shell.members("site");
    members.retain(|member| member["name"] != "authority");
    members.sort_by_key(|member| member["name"].to_string());
    members.iter().map(|it| json!([it["name"], it["topics"], it["suites"]])).collect()
}

fn imported(list: impl AsRef<[u8]>) -> Vec<Value> {
    let shell = site_with(list);
    shell.ok(IMPORT);
    devices(&shell)
}

#[test]
fn each_row_gives_its_topics_and_suites() {
    let devices = imported(CLEAN);
    assert_eq!(devices.len(), 2);
    assert_eq!(devices[0][1], json!(["w/1/#"]));
    assert_eq!(devices[0][2].as_array().unwrap().len(), sealmq_wire::Suite::ALL.len());
    let second = json!(["bed-2", ["w/2/ecg", "w/2/spo2"], ["aes-128-gcm", "aegis-128l"]]);
    assert_eq!(devices[1], second);
}

#[test]
fn lists_as_spreadsheets_save_them_mean_the_same() {
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t").replace('\n', "\r\n"));
    let lists: [&[u8]; 6] = [
        b"\xef\xbb\xbfWard 1, beds;;\r\n;;\r\nDevice Name;Topic Filters;Cipher suite (optional)\r\n\
          bed-1;w/1/#;AUTO\r\n ; ; \r\n bed-2 ;\"w/2/ecg; w/2/spo2\";AES 128 GCM, aegis_128l\r\n",
        b"Room,Topic 1,Topic 2,Device ID,Suite\nS\xfcd,w/1/#,,bed-1\n\
          Nord,w/2/ecg,w/2/spo2,bed-2,aegis-128l|aes-128-gcm",
        b"\"NAME\",\"TOPICS\",\"SUITES\",\"NOTES\"\n\"bed-1\",\"w/1/#\",\"\",\"new,\nfrom May, says IT\"\n\
          \"bed-2\",\"w/2/ecg\nw/2/spo2\",\"aes-128-gcm,aegis-128l\",\"\"\n",
        b"name, topic, suite\rbed-1, \"w/1/#\"\r# second floor\rname, topic, suite\r\
          bed-2, w/2/ecg;w/2/spo2;, aes-128-gcm;aegis-128l\r",
        b"device id,name,topic,suite,,\n7,bed-1,w/1/#,,,\n8,bed-2,w/2/ecg;w/2/spo2,aes-128-gcm;aegis-128l,,\n",
        &utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    ];
    let clean = imported(CLEAN);
    for list in lists {
        assert_eq!(imported(list), clean, "{}", String::from_utf8_lossy(list));
    }
}

#[test]
fn a_bad_row_is_named_and_nothing_is_done() {
    let shell = site_with("");
    for (row, cause) in [
        ("bed-2,w/#/ecg", "`w/#/ecg` cannot be a topic filter"),
        ("authority,w/2/#", "there is already a gateway called authority"),
        ("../bed-2,w/2/#", "column 1 cannot be a name"),
        ("#REF!,w/2/#", "column 1 cannot be a name"),
        (",w/2/#", "the name is empty"),
        ("bed-2", "bed-2 has no topic"),
        ("BED-1,w/2/#", "BED-1 is on line 3 too"),
        ("bed-2,w/bed 2/#", "a topic of bed-2 has a space"),
        ("bed-2,w/2/#,rot13", "bed-2: unknown suite"),
        ("bed-2,w/2/#,,,w/4/#", "it has more cells than there are headings"),
        ("bed-2,w/2/#,,\"19 inch", "a quote is left open"),
    ] {
        let list = format!("Beds\nname,topic,suite,note\nbed-1,w/1/#\n\n{row}\nbed-3,w/3/#\n");
        shell.write("list.csv", list);
        shell.fails(IMPORT, &format!("list.csv: line 5: {cause}"));
    }
    assert_eq!(devices(&shell), [] as [Value; 0]);
    assert!(!shell.path("beds").exists());
}

#[test]
fn a_file_that_is_no_list_is_refused() {
    let shell = site_with("");
    for (list, cause) in [
        ("", "no row has the headings"),
        ("bed-1,w/1/#\n", "no row has the headings"),
        ("name,topic\n", "line 1: no device follows"),
        ("name,device name,topic\nAda,bed-1,w/1/#\n", "line 1: several columns could be the name"),
    ] {
        shell.write("list.csv", list);
        shell.fails(IMPORT, cause);
    }
    shell.fails("device import absent.csv --site site --out beds", "cannot read absent.csv");
    std::fs::File::create(shell.path("list.csv")).unwrap().set_len(20_000_001).unwrap();
    shell.fails(IMPORT, "over the limit of 20 MB");
}

#[test]
fn a_folder_in_the_way_stops_the_whole_list() {
    let shell = site_with(CLEAN);
    std::fs::create_dir(shell.path("beds")).unwrap();
    shell.write("beds/bed-2", "mine");
    shell.fails(IMPORT, "bed-2 already exists");
    assert_eq!((devices(&shell).len(), shell.read("beds/bed-2")), (0, b"mine".into()));
}

#[test]
fn five_hundred_devices_join_a_running_node() {
    let rows: String = (1..=500).map(|bed| format!("bed-{bed},w/{bed}/#\n")).collect();
    let shell = site_with(format!("name,topic\n{rows}"));
    let _node = shell.up("site");
    assert!(shell.ok(IMPORT).contains("added 500 devices"));
    assert_eq!(devices(&shell).len(), 500);
    assert_eq!(shell.path("beds").read_dir().unwrap().count(), 500);
    shell.ok("pub --identity beds/bed-500 -t w/500/hr -m 72");
}

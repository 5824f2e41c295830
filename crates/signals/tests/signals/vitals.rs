use sealmq_signals::{CellProblem, CsvError, Frame, Recording, Warning};

const CLEAN: &str = "Time [s],HR [bpm],Temp [°C]\n0,72,36.6\n30,,36.65\n90,70,37\n";

#[test]
fn a_clean_table_keeps_names_units_and_values() {
    let frames = read(CLEAN);
    let labels: Vec<_> = frames[0].signals().map(|s| (s.name(), s.unit())).collect();
    assert_eq!(labels, [("HR", "bpm"), ("Temp", "°C")]);
    assert_eq!(crate::series(&frames, "HR"), [(0.0, Some(72.0)), (30.0, None), (90.0, Some(70.0))]);
    assert_eq!(crate::series(&frames, "Temp")[1], (30.0, Some(36.65)));
}

#[test]
fn other_ways_of_saving_it_give_the_same_frames() {
    for text in [
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace(',', "\t").replace('.', ","),
        CLEAN.replace("36.65", "\"36,65\"").replace("36.6", "\"36,6\""),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n\n  \n,,\n"),
        CLEAN.replace('[', "(").replace(']', ")"),
        CLEAN.replace("Time [s]", "TIME_S"),
        CLEAN.replace("Time [s]", "time"),
        CLEAN.replace(",,", ",NaN,"),
        CLEAN.replace(",,", ",na,"),
        CLEAN.replace(",,", ",-,"),
        CLEAN.replace("72", "7.2E+01"),
        format!("\u{feff}{CLEAN}"),
        format!("```csv\n{CLEAN}```\n"),
        format!("# {CLEAN}# end\n"),
        format!("sep=,\nWard 3, night\nDate,14 March 2024\nTime,08:00\n\n{CLEAN}"),
        "'Elapsed time','HR','Temp'\n'seconds','bpm','°C'\n0,72,36.6\n30,-,36.65\n90,70,37".into(),
        "HR [bpm],Temp [°C],Time [s]\n70,37,90\n,36.65,30\n72,36.6,0\n".into(),
        "Date;Time;HR [bpm];Temp [°C]\n31.01.2024;23:59;72;36,6\n31.01.2024;23:59:30;;36,65\n01.02.2024;00:00:30;70;37".into(),
    ] {
        assert_eq!(read(&text), read(CLEAN), "{text}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows_1252: Vec<_> = CLEAN.chars().map(|c| c as u8).collect();
    assert_eq!(read(utf16), read(CLEAN));
    assert_eq!(read(windows_1252), read(CLEAN));
}

#[test]
fn other_ways_of_writing_times_give_the_same_frames() {
    for [name, a, b, c] in [
        ["Time (ms)", "0", "30000", "90000"],
        ["minutes", "0", "0.5", "1.5"],
        ["timestamp", "1700000000.1", "1700000030.1", "1700000090.1"],
        ["timestamp_ms", "1700000000000", "1700000030000", "1700000090000"],
        ["Time", "23:59:00", "23:59:30", "00:00:30"],
        ["Time", "11:59 AM", "11:59:30 AM", "12:00:30 PM"],
        ["Time [mm:ss]", "00:00", "00:30", "01:30"],
        ["Time", "0:00.000", "0:30.000", "1:30.000"],
        ["DateTime", "2024-02-29T23:59:00", "2024-02-29 23:59:30", "2024-03-01T00:00:30"],
        ["Time", "2024-10-27T02:59:00+02:00", "2024-10-27T00:59:30Z", "2024-10-27T02:00:30+01:00"],
        ["Time", "01/02/2024 8:00", "01/02/2024 8:00:30", "01/02/2024 8:01:30"],
        ["Time", "1/31/2024 23:59", "1/31/2024 23:59:30", "2/1/2024 0:00:30"],
        ["Time", "31 Jan 2024 23:59:30", "01 Feb 2024", "01 Feb 2024 00:01"],
    ] {
        let text = format!("{name},HR [bpm],Temp [°C]\n{a},72,36.6\n{b},,36.65\n{c},70,37\n");
        assert_eq!(read(&text), read(CLEAN), "{text}");
    }
}

#[test]
fn fast_rows_share_frames() {
    let rows: String = (0..500).map(|row| format!("{},{row}\n", f64::from(row) / 125.0)).collect();
    let frames = read(format!("Time,II\n{rows}"));
    let expected: Vec<_> = (0..500).map(f64::from).map(|row| (row / 125.0, Some(row))).collect();
    assert_eq!(crate::series(&frames, "II"), expected);
    assert_eq!(frames.len(), 9);
}

#[test]
fn identifiers_and_text_are_left_out_with_a_warning() {
    let recording =
        Recording::from_csv(b"Patient ID,Time,HR,Note\n17,0,72,\"a\nb\"\n17,1,73,\n").unwrap();
    assert_eq!(recording.signal_names(), ["HR"]);
    assert!(matches!(
        recording.warnings(),
        [Warning::SkippedColumn { column: 1, .. }, Warning::SkippedColumn { column: 4, .. }]
    ));
}

#[test]
fn faults_name_the_place_and_never_the_value() {
    use CellProblem::*;
    for (text, line, column, problem) in [
        ("Time,HR\r\n\r\n0,72\r\n\r\n1,987 bpm\r\n", 5, 2, NotANumber),
        ("Time,NBP\n0,987/80\n", 2, 2, NotANumber),
        ("Time,HR\n0,987\n1,inf\n", 3, 2, NotANumber),
        ("Time;Urine\n0;1,987\n", 2, 2, AmbiguousNumber),
        ("Time;Urine;Temp\n0;1.987;36,6\n", 2, 2, AmbiguousNumber),
        ("Time\tUrine\n0\t1.987\n", 2, 2, AmbiguousNumber),
        ("Time,Temp\n0,36,987\n", 2, 3, ExtraCell),
        ("Time,HR,SpO2\n0,72,97\n1,987", 3, 3, ShortRow),
        ("Time,HR,Note\n0,72,\"oops\n1,987,\n", 2, 3, OpenQuote),
        ("Time,HR\n0,72\nTotal,987\n", 3, 1, NotATime),
        ("Time,HR\n0,72\n#REF!,987\n", 3, 1, NotATime),
        ("Time,MRN,HR\n0,17,72\n1,987,73\n", 3, 2, OtherPatient),
        ("Time,HR\n45365.5,987\n", 1, 1, TimeUnit),
        ("Time,HR\n08:00,987\n", 2, 1, AmbiguousClock),
        ("Time,HR\n01/02/2024 8:00,72\n02/02/2024 8:00,987\n", 3, 1, AmbiguousDate),
        ("Time,HR\n0,72\n2,73\n1,987\n", 4, 1, OutOfOrder),
        ("Time,HR\n0,72\n1e99,987\n", 3, 1, TooLate),
        ("Time,Signal,Value\n0,HR,72\n0,SpO2,987\n", 3, 1, RepeatedTime),
    ] {
        let error = Recording::from_csv(text.as_bytes()).unwrap_err();
        assert_eq!(error, CsvError::Cell { line, column, problem }, "{text}");
        let message = error.to_string();
        assert!(message.contains("hint: ") && !message.contains("987"));
    }
    for (text, expected) in [
        ("", CsvError::NoHeader),
        ("0,72\n1,73\n", CsvError::NoHeader),
        ("Time,HR\n", CsvError::NoRows { line: 1 }),
        ("Time,Note\n0,asleep\n", CsvError::NoSignals { line: 1 }),
    ] {
        assert_eq!(Recording::from_csv(text.as_bytes()).unwrap_err(), expected);
    }
}

#[test]
fn other_cells_settle_a_mark_before_three_digits() {
    let frames = read("Time;A;B\n0;1,234;0,5\n");
    assert_eq!(crate::series(&frames, "A"), [(0.0, Some(1.234))]);
}

#[test]
fn a_file_over_the_limit_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    for (name, limit) in [("long.csv", 100), ("long.hea", 10)] {
        let path = folder.path().join(name);
        std::fs::File::create(&path).unwrap().set_len(limit * 1_000_000 + 1).unwrap();
        let error = Recording::open(path).unwrap_err().to_string();
        assert!(error.contains(&format!("limit of {limit} MB\nhint: split")), "{error}");
    }
}

fn read(text: impl AsRef<[u8]>) -> Vec<Frame> {
    let recording = Recording::from_csv(text.as_ref());
    crate::frames(recording.unwrap_or_else(|e| panic!("{e}\n{}", text.as_ref().escape_ascii())))
}

use std::io::{self, Write};

use sealmq_signals::{Export, Frame, Sample};

#[test]
fn text_cells_cannot_become_formulas_or_new_cells() {
    for (name, cell) in [
        ("HR", "HR"),
        ("Fp2-F4", "Fp2-F4"),
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-aVR", "'-aVR"),
        (" @SUM(A1)", " '@SUM(A1)"),
        ("\u{feff}=1", "\u{feff}'=1"),
        ("a;=1", "\"a;'=1\""),
        ("a, \"b\"", "\"a, \"\"b\"\"\""),
    ] {
        let mut export = Export::new(Vec::new()).unwrap();
        export.write(name, &reading(name)).unwrap();
        assert_eq!(export.rows(), 1);
        let text = String::from_utf8(export.finish().unwrap()).unwrap();
        assert_eq!(text, format!("bed,signal,time_s,value\n{cell},{cell},0.5,-1.25\n"));
    }
}

#[test]
fn a_full_disk_is_reported() {
    struct Full;
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut export = Export::new(Full).unwrap();
    export.write("bed", &reading("HR")).unwrap();
    assert_eq!(export.finish().err().unwrap().kind(), io::ErrorKind::StorageFull);
}

fn reading(name: &str) -> Frame {
    let mut frame = Frame::builder();
    frame.readings(name, "", [Sample { time_s: 0.5, value: Some(-1.25) }]);
    frame.finish().unwrap()
}

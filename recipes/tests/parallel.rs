//! Tests that run side by side, and record into one trace.

fn traced_test() -> ringtrace::Span {
    ringtrace::init_from_env();
    ringtrace::span!("test", name = std::thread::current().name().unwrap_or(""))
}

#[test]
fn sorts() {
    let _test = traced_test();
    let mut numbers = [2, 1];
    numbers.sort();
    assert_eq!(numbers, [1, 2]);
}

#[test]
fn parses() {
    let _test = traced_test();
    assert_eq!("7".parse(), Ok(7));
}

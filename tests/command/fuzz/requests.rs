//! HTTP requests to a viewer that this test starts on loopback.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use rand::RngExt;

use super::{fuzz, garble, one_of};
use crate::support::{Place, table};

const REQUESTS: [(&str, &str); 8] = [
    ("GET /?token=0", ""),
    ("GET /frame?after=18446744073709551615", ""),
    ("GET /classes", ""),
    ("GET /preview?label=cup&view=0&place=false", ""),
    ("POST /teach", r#"{"label": "cup", "id": 1, "seconds": 0}"#),
    ("POST /teach", r#"{"label": "cup", "box": [300, 200, 420, 330], "seconds": 0}"#),
    ("POST /teach", r#"{"label": "hall", "place": true, "seconds": 0}"#),
    ("POST /forget", r#"{"label": "cup", "place": false}"#),
];

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn requests() {
    let place = Place::new();
    place.save_scene("table", &table());
    let mut command = place.command("run table --scene none --objects taught --view 127.0.0.1:0");
    command.stdout(Stdio::null()).stderr(File::create(place.path("log")).unwrap());
    let (mut run, log) =
        (Running(command.spawn().unwrap()), || place.read("log").escape_ascii().to_string());
    let address = loop {
        assert!(run.0.try_wait().unwrap().is_none(), "{}", log());
        if let Some(address) = log().split_once("http://").and_then(|(_, url)| url.split_once('/'))
        {
            break address.0.to_owned();
        }
        std::thread::sleep(Duration::from_millis(20));
    };
    // The status, unless the request is incomplete and the viewer waits for more.
    let ask = |request: &[u8], patience_ms| {
        let (mut stream, mut start) = (TcpStream::connect(&address).unwrap(), [0; 12]);
        stream.set_read_timeout(Some(Duration::from_millis(patience_ms))).unwrap();
        stream.write_all(request).and_then(|()| stream.read_exact(&mut start)).ok()?;
        assert!(start.starts_with(b"HTTP/1."));
        Some(str::from_utf8(&start[9..]).unwrap().parse::<u16>().unwrap())
    };
    fuzz(300, |random| {
        let (line, body) = one_of(random, &REQUESTS);
        let headers = "Host: localhost:80\r\nOrigin: http://localhost:80\r\nContent-Type: application/json\r\n\
                       Sec-Fetch-Site: same-origin\r\nAuthorization: Bearer 0\r\n";
        let (mut parts, part) = ([line, headers, body].map(Vec::from), random.random_range(0..4));
        if let Some(part) = parts.get_mut(part) {
            garble(random, part);
        }
        let [line, headers, body] = parts;
        let (length, body) = match random.random_bool(0.2) {
            true => (
                format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len()),
                [&body[..], b"\r\n0\r\n\r\n"].concat(),
            ),
            false => (format!("Content-Length: {}\r\n\r\n", body.len()), body),
        };
        let mut request = [line, b" HTTP/1.1\r\n".into(), headers, length.into(), body].concat();
        if part == 3 {
            garble(random, &mut request);
        }
        let status = ask(&request, if part == 2 { 2000 } else { 50 });
        assert_ne!(status, Some(500), "{}", request.escape_ascii());
        status == Some(200)
    });
    assert_eq!(ask(b"GET /classes HTTP/1.1\r\nHost: localhost\r\n\r\n", 60_000), Some(200));
    assert!(!log().contains("panicked"), "{}", log());
    let beside = fs::read_dir(place.path("log").parent().unwrap()).unwrap();
    assert_eq!(beside.count(), 3, "only the log, the frame and the taught folder");
}

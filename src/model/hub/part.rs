//! A safetensors file of which only the header and one run of tensors were fetched.

use std::ops::Range;

use serde_json::{Map, Value, json};

/// Makes a whole file of the header and the bytes that lay at `tensors`, which follow it in `bytes`.
pub(super) fn close_up(bytes: &mut [u8], tensors: &Range<u64>) -> Option<()> {
    let (length, rest) = bytes.split_first_chunk_mut()?;
    let header = rest.get_mut(..u64::from_le_bytes(*length).try_into().ok()?)?;
    let skipped = tensors.start.checked_sub(8 + header.len() as u64)?;
    let mut entries: Map<String, Value> = serde_json::from_slice(header).ok()?;
    entries.retain(|_, entry| {
        let moved = |end: usize| entry["data_offsets"][end].as_u64()?.checked_sub(skipped);
        let kept = moved(0).zip(moved(1)).filter(|&(_, end)| end <= tensors.end - tensors.start);
        kept.map(|offsets| entry["data_offsets"] = json!(offsets)).is_some()
    });
    // The format lets a header end in spaces, so no tensor has to move.
    let text = serde_json::to_vec(&entries).ok()?;
    let (written, spare) = header.split_at_mut_checked(text.len())?;
    written.copy_from_slice(&text);
    spare.fill(b' ');
    Some(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use safetensors::tensor::TensorView;
    use safetensors::{Dtype, SafeTensors};

    use super::super::download::Download;
    use super::*;

    /// Serves `file` on loopback. If it honours ranges, it breaks off each reply after 700 bytes.
    fn serve(file: Vec<u8>, honours_ranges: bool) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/model.safetensors", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let range =
                    head.iter().find_map(|line| line.strip_prefix("range: bytes=")).unwrap();
                let ends =
                    Vec::from_iter(range.split('-').map(|end| end.parse::<usize>().unwrap()));
                let (status, body) = match honours_ranges {
                    true => (
                        format!("206 Part\r\ncontent-range: bytes {range}/{}", file.len()),
                        &file[ends[0]..=ends[1]],
                    ),
                    false => ("200 OK".into(), &file[..]),
                };
                let head = format!(
                    "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                );
                let sent = if honours_ranges { body.len().min(700) } else { body.len() };
                let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
            }
        });
        url
    }

    #[test]
    fn one_tensor_of_three_is_fetched_and_read() {
        let values =
            [1, 2, 3].map(|seed| Vec::from_iter((0..1000u32).map(|i| (i * seed % 251) as u8)));
        let views = values.iter().map(|own| TensorView::new(Dtype::U8, vec![1000], own).unwrap());
        let file = safetensors::serialize(["a", "b", "c"].into_iter().zip(views), None).unwrap();
        let header = file.len() - 3000;
        let part = [0..header as u64, header as u64 + 1000..header as u64 + 2000];
        let sha256 = crate::files::sha256(&[&file[..header], &values[1]].concat());
        for honours_ranges in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let mut download = Download::resume(folder.path().join("partial"), &sha256, &part);
            let mut bytes = download.fetch(&serve(file.clone(), honours_ranges)).unwrap();
            close_up(&mut bytes, &part[1]).unwrap();
            let read = SafeTensors::deserialize(&bytes).unwrap();
            assert_eq!((read.names(), read.tensor("b").unwrap().data()), (vec!["b"], &*values[1]));
        }
    }
}

//! `log dump`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use doppel_net::printable;
use doppel_runtime::{LeaderEpoch, Offset, ProducerId};
use doppel_storage::batch::{self, BatchError, Checked, Codec, Header, Record};
use serde::Serialize;

use super::scan::{Found, Scan};
use super::segments;
use crate::output::{self, escaped, reader_present};
use crate::record_json::RecordJson;
use crate::units::{count, size};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BatchLine<'a> {
    file: &'a str,
    position: u64,
    size: usize,
    base_offset: Offset,
    last_offset: Offset,
    record_count: i32,
    leader_epoch: LeaderEpoch,
    producer_id: ProducerId,
    producer_epoch: i16,
    base_sequence: i32,
    transactional: bool,
    codec: &'static str,
    control: Option<String>,
    max_timestamp: i64,
    crc: u32,
    crc_valid: bool,
}

struct Dump<W> {
    out: W,
    with_records: bool,
    json: bool,
    /// Where the last sound batch ended, in this segment or an earlier one of its log.
    next_offset: Offset,
    batches: u64,
    bytes: u64,
    damaged: u64,
}

pub fn run(path: &Path, with_records: bool, json: bool) -> Result<()> {
    let mut dump = Dump::new(BufWriter::new(io::stdout().lock()), with_records, json);
    let logs = segments::logs(path)?;
    let mut present = true;
    for log in &logs {
        dump.next_offset = Offset(0);
        for segment in log {
            present = present && dump.segment(segment)?;
        }
    }
    if present && reader_present(dump.out.flush())? {
        let (batches, segments) = (
            count(dump.batches, "batch"),
            count(logs.iter().flatten().count(), "segment"),
        );
        output::note(format_args!(
            "{batches} ({}) in {segments}.",
            size(dump.bytes)
        ));
    }
    ensure!(
        dump.damaged == 0,
        "found damage in {}",
        count(dump.damaged, "place")
    );
    Ok(())
}

impl<W: Write> Dump<W> {
    fn new(out: W, with_records: bool, json: bool) -> Self {
        Self {
            out,
            with_records,
            json,
            next_offset: Offset(0),
            batches: 0,
            bytes: 0,
            damaged: 0,
        }
    }

    /// False once the output's reader has left.
    fn segment(&mut self, path: &Path) -> Result<bool> {
        let name = path.to_string_lossy();
        let unreadable = || format!("cannot read {name}");
        let file = File::open(path).with_context(unreadable)?;
        let mut scan = Scan::new(BufReader::with_capacity(256 * 1024, file));
        let mut written = if self.json {
            Ok(())
        } else {
            writeln!(self.out, "{}", printable(&name))
        };
        while reader_present(written)? {
            let position = scan.position;
            written = match scan.next().with_context(unreadable)? {
                Found::Batch(header, bytes) => self.batch(&name, position, header, &bytes),
                Found::Damage(what) => return reader_present(self.damage(&name, position, &what)),
                Found::End => return Ok(true),
            };
        }
        Ok(false)
    }

    fn batch(
        &mut self,
        file: &str,
        position: u64,
        header: Header,
        bytes: &Bytes,
    ) -> io::Result<()> {
        let checked = batch::check(bytes);
        let control = Checked::trusted(header, bytes)
            .control
            .map(|it| it.to_string());
        self.batches += 1;
        self.bytes += header.size as u64;
        self.write_batch(&BatchLine {
            file,
            position,
            size: header.size,
            base_offset: header.base_offset,
            last_offset: header.last_offset(),
            record_count: header.record_count,
            leader_epoch: header.leader_epoch,
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            base_sequence: header.base_sequence,
            transactional: header.is_transactional(),
            codec: header.codec().map_or("unknown", Codec::name),
            control: control.or_else(|| header.is_control().then(|| "EMPTY".to_owned())),
            max_timestamp: header.max_timestamp,
            crc: header.crc,
            crc_valid: checked.is_ok(),
        })?;
        if let Err(error) = checked {
            return self.damage(file, position, &error.to_string());
        }
        // The CRC does not cover the base offset.
        let (offset, expected) = (header.base_offset, self.next_offset);
        self.next_offset = header.next_offset();
        if offset < expected {
            self.damage(
                file,
                position,
                &BatchError::OutOfOrder { offset, expected }.to_string(),
            )?;
        }
        if self.with_records
            && let Err(error) = self.write_records(bytes)?
        {
            self.damage(file, position, &error.to_string())?;
        }
        Ok(())
    }

    fn write_batch(&mut self, line: &BatchLine) -> io::Result<()> {
        if self.json {
            serde_json::to_writer(&mut self.out, line)?;
            return writeln!(self.out);
        }
        writeln!(
            self.out,
            "offsets={}-{} records={} position={} size={} epoch={} producer={} producerEpoch={} \
             sequence={} transactional={} codec={} control={} maxTimestamp={} crc={}",
            line.base_offset,
            line.last_offset,
            line.record_count,
            line.position,
            line.size,
            line.leader_epoch,
            line.producer_id,
            line.producer_epoch,
            line.base_sequence,
            line.transactional,
            line.codec,
            line.control.as_deref().unwrap_or("-"),
            line.max_timestamp,
            if line.crc_valid { "valid" } else { "INVALID" },
        )
    }

    /// The outer error is the output's, and the inner one the batch's.
    fn write_records(&mut self, bytes: &Bytes) -> io::Result<Result<(), BatchError>> {
        let records = match batch::records(bytes) {
            Ok(records) => records,
            Err(error) => return Ok(Err(error)),
        };
        for record in records {
            match record {
                Ok(record) => self.write_record(&record)?,
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(()))
    }

    fn write_record(&mut self, record: &Record) -> io::Result<()> {
        if self.json {
            serde_json::to_writer(&mut self.out, &RecordJson::new(None, record))?;
            return writeln!(self.out);
        }
        let quoted = |field: &Option<Bytes>| match field {
            Some(bytes) => format!("\"{}\"", escaped(bytes)),
            None => "null".to_owned(),
        };
        write!(
            self.out,
            "  offset={} timestamp={}",
            record.offset, record.timestamp
        )?;
        for (key, value) in record.headers() {
            write!(self.out, " header:{}={}", escaped(&key), quoted(&value))?;
        }
        writeln!(
            self.out,
            " key={} value={}",
            quoted(&record.key),
            quoted(&record.value)
        )
    }

    fn damage(&mut self, file: &str, position: u64, what: &str) -> io::Result<()> {
        self.damaged += 1;
        // So that on a terminal the message follows the batch that it is about.
        let flushed = self.out.flush();
        output::note(format_args!(
            "damage in {file} at position {position}: {what}"
        ));
        flushed
    }
}

#[cfg(test)]
mod tests {
    use doppel_storage::batch::Builder;
    use serde_json::Value;

    use super::*;

    fn batch_at(offset: i64) -> Vec<u8> {
        let mut builder = Builder::new(Codec::None).at(Offset(offset), LeaderEpoch(3));
        builder.push(9, None, Some(b"value"));
        builder.finish().to_vec()
    }

    /// The JSON lines of a segment, and the count of damaged places.
    fn dump(segment: &[u8], with_records: bool) -> (Vec<Value>, u64) {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, segment).unwrap();
        let mut dump = Dump::new(Vec::new(), with_records, true);
        assert!(dump.segment(&path).unwrap());
        let lines = str::from_utf8(&dump.out).unwrap().lines();
        (
            lines
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            dump.damaged,
        )
    }

    #[test]
    fn records_follow_their_batch() {
        let (lines, damaged) = dump(&[batch_at(4), vec![0; 500]].concat(), true);
        assert_eq!((lines.len(), damaged), (2, 0));
        assert_eq!(
            (&lines[0]["baseOffset"], &lines[0]["leaderEpoch"]),
            (&4.into(), &3.into())
        );
        assert_eq!(lines[1]["value"], "value");
    }

    #[test]
    fn the_dump_goes_on_after_a_bad_crc() {
        let mut segment = [batch_at(0), batch_at(1)].concat();
        segment[70] ^= 1;
        let (lines, damaged) = dump(&segment, false);
        let valid: Vec<_> = lines.iter().map(|line| line["crcValid"] == true).collect();
        assert_eq!((valid, damaged), (vec![false, true], 1));
        assert_eq!(lines[1]["position"], batch_at(0).len());
    }

    #[test]
    fn offsets_that_go_back_are_damage_but_holes_are_not() {
        assert_eq!(dump(&[batch_at(0), batch_at(9)].concat(), false).1, 0);
        assert_eq!(dump(&[batch_at(9), batch_at(0)].concat(), false).1, 1);
    }
}

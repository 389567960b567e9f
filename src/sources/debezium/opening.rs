//! The start of a feed, where a key that stands alone looks like a flattened row with no other fields.

use super::FeedReader;
use super::envelope::Content;
use super::message::KafkaMessage;
use crate::error::Result;
use crate::sources::records::RecordSink;

/// Holds what may be keys and their tombstones, until a message shows whether the feed has envelopes.
#[derive(Default)]
pub struct Opening {
    held: Vec<(u64, String)>,
    /// The last line may be a key, so its value would come next.
    pub awaits_value: bool,
    is_over: bool,
}

impl Opening {
    /// Returns whether the line is held back. If it is not, all that had to precede it has been applied.
    pub fn holds(
        &mut self,
        reader: &mut FeedReader,
        records: &mut RecordSink<'_>,
        line: u64,
        raw: &str,
    ) -> Result<bool> {
        if self.is_over {
            return Ok(false);
        }
        let message = KafkaMessage::split(raw);
        let follows_key = std::mem::take(&mut self.awaits_value);
        match Content::parse(&message.value) {
            Ok(Content::Event(event)) if !event.is_flattened && event.possible_row.is_none() => {
                self.held.clear();
                self.is_over = true;
            }
            Ok(Content::Event(event))
                if event.is_flattened && !follows_key && reader.is_lone_key(records, &message, &event)? =>
            {
                self.awaits_value = true;
                self.held.push((line, raw.into()));
                return Ok(true);
            }
            Ok(Content::Tombstone) if follows_key && message.key.is_none() => {
                self.held.push((line, raw.into()));
                return Ok(true);
            }
            Ok(Content::Notice) => {}
            Ok(Content::Tombstone) | Err(_) if message.key.is_none() && message.topic.is_none() => {}
            _ => self.release(reader, records)?,
        }
        Ok(false)
    }

    /// No envelope came, so what was held are rows.
    pub fn release(&mut self, reader: &mut FeedReader, records: &mut RecordSink<'_>) -> Result<()> {
        self.is_over = true;
        self.held.drain(..).try_for_each(|(line, raw)| reader.take(records, line, &raw))
    }
}

//! What a store is told once, by the config or a command's flags.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use crate::commit::Renewal;
use crate::error::Result;
use crate::plan::Difference;

#[derive(Clone)]
pub struct Settings {
    pub max_request_bytes: usize,
    /// A large read comes in replies of about this size, which Google sends in some ten seconds.
    pub page_bytes: usize,
    pub max_cells: u64,
    pub cache_dir: Option<PathBuf>,
    /// The tab that the spreadsheet's URL names, until it has been compared with the streams' tabs.
    pub gid: Option<i32>,
    pub access: Access,
    /// Every commit shows this each note.
    pub renewal: Option<Arc<Renewal>>,
    pub clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    /// The simulation turns one safeguard off, to show that it is needed.
    #[cfg(test)]
    pub without: Option<Safeguard>,
}

/// Is given a stream's name and the records that one commit has changed.
pub type ChangeLog = dyn Fn(&str, &[Difference]) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub enum Access {
    Write,
    WriteAndLog(Arc<ChangeLog>),
    /// A flush lists what would change, and nothing is written.
    DryRun,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    Marker,
    Verify,
    Precondition,
}

impl Settings {
    pub fn new(max_request_bytes: usize, max_cells: u64, cache_dir: Option<PathBuf>) -> Self {
        Self {
            max_request_bytes,
            page_bytes: 8_000_000,
            max_cells,
            cache_dir,
            gid: None,
            access: Access::Write,
            renewal: None,
            clock: Arc::new(Timestamp::now),
            #[cfg(test)]
            without: None,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(self.access, Access::DryRun)
    }

    pub fn describes(&self) -> bool {
        !matches!(self.access, Access::Write)
    }

    #[cfg(test)]
    pub fn uses(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    #[cfg(not(test))]
    pub fn uses(&self, _: Safeguard) -> bool {
        true
    }
}

//! Answers from the cached row maps, for a source that must know what a tab holds before it can say what to delete.

use super::retry::Step;
use super::workbook::Workbook;
use crate::flush::bind;
use crate::model::key::Key;
use crate::model::stream::Stream;

pub async fn known(workbook: &mut Workbook, stream: &Stream, wanted: impl Fn(Key<&str>) -> bool) -> Step<Vec<Key>> {
    workbook.catch_up_for([stream].into_iter()).await?;
    let binding = bind::bind(&mut workbook.session, stream, &[]).await?;
    workbook.maps.ensure(&mut workbook.session, &[&binding]).await?;
    let keys = workbook.maps.get(binding.state.sheet).keys().map(|(_, key)| key);
    Ok(keys.filter(|key| wanted(*key)).map(Key::owned).collect())
}

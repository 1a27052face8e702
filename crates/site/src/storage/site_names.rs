//! Lists the sites of a store.
//!
//! A bucket may hold keys that the client library refuses, such as `sites//notes.txt`, and one such
//! key fails a whole listing. The listing is then made again in narrower parts, which go round it.

use object_store::Error::InvalidPath;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;

use super::{SiteName, Storage, StorageError};

const NAME_CHARACTERS: &str = "0123456789abcdefghijklmnopqrstuvwxyz-._";
const NARROW_LISTINGS_MAX: usize = 2000;

impl Storage {
    /// The sites that it holds.
    pub async fn site_names(&self) -> Result<Vec<SiteName>, StorageError> {
        let folders = match (self.client.list_with_delimiter(Some(&self.prefix)).await, &self.pager)
        {
            (Err(InvalidPath { .. }), Some(pager)) => self.list_in_parts(&**pager).await,
            (listing, _) => listing.map(|listing| listing.common_prefixes),
        };
        let folders = folders.map_err(|error| self.failure(&error))?;
        if folders.is_empty() {
            self.check_folder().await?;
        }
        Ok(folders.iter().filter_map(|folder| folder.filename()?.parse().ok()).collect())
    }

    /// Lists the folders by their first character, and where that fails by the next one too.
    async fn list_in_parts(
        &self,
        pager: &dyn PaginatedListStore,
    ) -> object_store::Result<Vec<Key>> {
        let root = if self.prefix.is_root() { String::new() } else { format!("{}/", self.prefix) };
        let first = NAME_CHARACTERS.chars().filter(char::is_ascii_alphanumeric);
        let mut starts: Vec<_> = first.map(String::from).collect();
        let mut folders = Vec::new();
        let mut listings = 0;
        while !starts.is_empty() {
            listings += starts.len();
            let list = async |start: &String| folders_from(pager, &format!("{root}{start}")).await;
            let results = futures_util::future::join_all(starts.iter().map(list)).await;
            for (start, result) in std::mem::take(&mut starts).into_iter().zip(results) {
                match result {
                    Err(InvalidPath { .. }) if listings + starts.len() < NARROW_LISTINGS_MAX => {
                        starts.extend(NAME_CHARACTERS.chars().map(|next| format!("{start}{next}")));
                        // It may be a whole name. If it is not, that site merely has no deployment.
                        folders.push(self.prefix.clone().join(start));
                    }
                    other => folders.extend(other?),
                }
            }
        }
        Ok(folders)
    }
}

/// The folders whose keys begin with `start`.
async fn folders_from(
    pager: &dyn PaginatedListStore,
    start: &str,
) -> object_store::Result<Vec<Key>> {
    let mut folders = Vec::new();
    let mut page_token = None;
    loop {
        let delimiter = Some("/".into());
        let options = PaginatedListOptions { delimiter, page_token, ..Default::default() };
        let page = pager.list_paginated(Some(start), options).await?;
        folders.extend(page.result.common_prefixes);
        page_token = page.page_token;
        if page_token.is_none() {
            return Ok(folders);
        }
    }
}

//! Bounds the time that storage may take.

use std::time::Duration;

use forestall_site::StorageError;

pub(super) async fn with_timeout<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, StorageError>>,
) -> Result<T, StorageError> {
    match tokio::time::timeout(timeout, work).await {
        Ok(result) => result,
        Err(_) => Err(StorageError::Failed(format!("the store gave no answer within {timeout:?}"))),
    }
}

//! Wrapping the root key with AWS KMS. Credentials and the endpoint come from the SDK's usual places.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region};
use aws_sdk_kms::Client;
use aws_sdk_kms::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_kms::primitives::Blob;
use sealmq_seal::Secret;
use zeroize::Zeroizing;

use super::Owner;

/// For everything: finding credentials, and all of the SDK's attempts.
const PATIENCE: Duration = Duration::from_secs(10);
/// Short enough that one stalled connection leaves time for another.
const ATTEMPT_PATIENCE: Duration = Duration::from_secs(4);
const CHECK_NETWORK: &str =
    "check this machine's route to AWS KMS, and AWS_ENDPOINT_URL if it is set; then try again";
const CHECK_CREDENTIALS: &str =
    "give valid ones in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, in AWS_PROFILE or by a role";

/// Gives the key's ARN with the wrap, because an alias can later be pointed at another key.
pub(super) fn wrap(key: &str, owner: &Owner, root: &Secret) -> Result<(String, Vec<u8>)> {
    let answer = call(key, async |client| {
        let request = client.encrypt().key_id(key).set_encryption_context(Some(context(owner)));
        let sent = request.plaintext(Blob::new(*root.expose())).send().await;
        sent.map_err(|error| explain(key, "kms:Encrypt", &error))
    })?;
    let wrap = answer.ciphertext_blob.map(Blob::into_inner);
    answer.key_id.zip(wrap).with_context(|| format!("AWS KMS sent no wrap\nhint: {CHECK_NETWORK}"))
}

pub(super) fn unwrap(arn: &str, owner: &Owner, wrap: Vec<u8>) -> Result<Zeroizing<Vec<u8>>> {
    let answer = call(arn, async |client| {
        let request = client.decrypt().key_id(arn).set_encryption_context(Some(context(owner)));
        let sent = request.ciphertext_blob(Blob::new(wrap)).send().await;
        sent.map_err(|error| explain(arn, "kms:Decrypt", &error))
    })?;
    Ok(Zeroizing::new(answer.plaintext.map(Blob::into_inner).unwrap_or_default()))
}

fn context(owner: &Owner) -> HashMap<String, String> {
    owner.context().into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn call<T>(key: &str, request: impl AsyncFnOnce(Client) -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let work = async { request(client(key).await?).await };
    // The SDK can trace whole requests, and one of them holds the root key.
    let outcome = tracing::dispatcher::with_default(&tracing::Dispatch::none(), || {
        runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await })
    });
    // A name lookup cannot be cancelled, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome.map_err(|_| {
        anyhow!("cannot reach AWS KMS: no answer in {PATIENCE:?}\nhint: {CHECK_NETWORK}")
    })?
}

async fn client(key: &str) -> Result<Client> {
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_PATIENCE).build();
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts);
    // arn:PARTITION:kms:REGION:ACCOUNT:key/ID
    if let Some(region) = key.strip_prefix("arn:").and_then(|rest| rest.split(':').nth(2)) {
        loader = loader.region(Region::new(region.to_owned()));
    }
    let config = loader.load().await;
    ensure!(
        config.region().is_some(),
        "no AWS region is set for the key {key}\nhint: give the key's whole ARN, or set AWS_REGION"
    );
    Ok(Client::new(&config))
}

/// Never shows the raw response, which may hold the root key.
fn explain<E>(key: &str, action: &str, error: &SdkError<E>) -> anyhow::Error
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let Some(code) = error.code() else {
        if let Some(response) = error.raw_response() {
            return anyhow!(
                "AWS KMS, or a proxy on the way, gave an unusable answer (HTTP {})\nhint: check \
                 that these credentials are allowed {action} on {key}; if so, {CHECK_NETWORK}",
                response.status()
            );
        }
        let causes = || std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        return if causes().any(|cause| cause.to_string().contains("credential")) {
            anyhow!("there are no usable AWS credentials: {cause}\nhint: {CHECK_CREDENTIALS}")
        } else {
            anyhow!("cannot reach AWS KMS: {cause}\nhint: {CHECK_NETWORK}")
        };
    };
    let (problem, hint) = match code {
        "DisabledException" => {
            ("is disabled", format!("enable it with `aws kms enable-key --key-id {key}`"))
        }
        "KMSInvalidStateException" => (
            "cannot be used in its present state",
            format!(
                "if it awaits deletion, run `aws kms cancel-key-deletion --key-id {key}` and enable it"
            ),
        ),
        "NotFoundException" => (
            "does not exist",
            "check its name, account and region; if a site's key is gone, use `sealmq restore`"
                .into(),
        ),
        "AccessDeniedException" => (
            "is denied to these credentials",
            format!("allow them {action} on it, in both IAM and the key's own policy"),
        ),
        "InvalidKeyUsageException" => {
            ("is of the wrong kind", "use a symmetric encryption key".into())
        }
        "InvalidCiphertextException" | "IncorrectKeyException" => (
            "does not open this wrap",
            "the `root-key` file has been changed; put back a copy, or use `sealmq restore`".into(),
        ),
        "UnrecognizedClientException" | "InvalidSignatureException" | "ExpiredTokenException" => (
            "was asked for with credentials that AWS rejects",
            format!("check this machine's clock, or {CHECK_CREDENTIALS}"),
        ),
        _ => ("cannot be used", "check the key in the AWS console, then try again".into()),
    };
    let message = error.message().unwrap_or_default();
    anyhow!("the KMS key {key} {problem} ({code}: {message})\nhint: {hint}")
}

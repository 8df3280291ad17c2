//! The same job on axum, with a log that commits in groups. Settings come from the environment: see
//! bench/compare.py.
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::serve::ListenerExt;
use axum::{routing::post, Json, Router};
use serde_json::{json, Value};
use sha2::{Digest, Sha256};
use std::io::{BufWriter, Write};
use std::sync::{mpsc, Arc};
use std::{env, error::Error, fs};
use tokio::sync::oneshot;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Entry = (Bytes, oneshot::Sender<()>);

struct App {
    validator: jsonschema::Validator,
    key_hash: [u8; 32],
    log: mpsc::Sender<Entry>,
}

/// Whatever arrives during one sync makes the next group.
fn write_log(entries: mpsc::Receiver<Entry>) -> std::io::Result<()> {
    let mut log = BufWriter::with_capacity(256 << 10, fs::File::create("log")?);
    while let Ok(first) = entries.recv() {
        let group: Vec<Entry> = [first].into_iter().chain(entries.try_iter()).collect();
        group.iter().try_for_each(|(body, _)| log.write_all(body))?;
        log.flush()?;
        log.get_ref().sync_data()?;
        for (_, done) in group {
            let _ = done.send(());
        }
    }
    Ok(())
}

async fn ingest(State(app): State<Arc<App>>, headers: HeaderMap, body: Bytes) -> Result<Json<Value>, StatusCode> {
    let key = headers.get("x-api-key").ok_or(StatusCode::UNAUTHORIZED)?;
    if Sha256::digest(key.as_bytes())[..] != app.key_hash {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let mut accepted = 0;
    for record in serde_json::Deserializer::from_slice(&body).into_iter::<Value>() {
        if !app.validator.is_valid(&record.or(Err(StatusCode::BAD_REQUEST))?) {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
        accepted += 1;
    }
    let (done, synced) = oneshot::channel();
    app.log.send((body, done)).or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
    synced.await.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
    let id = uuid::Uuid::now_v7().to_string();
    Ok(Json(json!({"id": id, "table": "dose_log", "accepted": accepted, "rejected": 0})))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let schema: Value = serde_json::from_slice(&fs::read(env::var("SCHEMA")?)?)?;
    let validator = jsonschema::options().should_validate_formats(true).build(&schema)?;
    let (log, entries) = mpsc::channel();
    std::thread::spawn(|| write_log(entries));
    let key_hash = Sha256::digest(env::var("KEY")?).into();
    let router = Router::new()
        .route("/api/dose_log", post(ingest))
        .layer(DefaultBodyLimit::max(256 << 20))
        .with_state(Arc::new(App { validator, key_hash, log }));
    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{}", env::var("PORT")?)).await?;
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}

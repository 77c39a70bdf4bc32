//! From bytes to native code: checked, cached, and for an outside plugin compiled in a process that can be killed.

use std::{
    borrow::Cow,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, mpsc},
    thread,
};

use rustix::process::{Resource, Rlimit, geteuid, setrlimit};
use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component};

use crate::{Limits, Sandbox, sandbox};

/// `sha256:` and the digest of the uncompressed component.
pub fn digest_of(component: &[u8]) -> String {
    format!("sha256:{:x}", Sha256::digest(component))
}

/// Undoes gzip, and checks the size and that it is a component.
pub fn unpack(bytes: &[u8], max_size: u64) -> Result<Cow<'_, [u8]>, String> {
    let mut bytes = Cow::Borrowed(bytes);
    if bytes.starts_with(&[0x1f, 0x8b]) {
        let mut plain = Vec::new();
        let read = flate2::read::GzDecoder::new(&*bytes).take(max_size.saturating_add(1)).read_to_end(&mut plain);
        read.map_err(|error| format!("its gzip data is damaged ({error}); pack it again"))?;
        bytes = plain.into();
    }
    if bytes.len() as u64 > max_size {
        return Err(format!("it is larger than {max_size} bytes; load it by file or image and raise its limits.size"));
    }
    match bytes.get(..8) {
        Some(b"\0asm\x01\0\0\0") => {
            Err("it is a core module, not a component; build it with `concertina plugin build`".into())
        }
        Some([0, b'a', b's', b'm', _, _, 1, 0]) => Ok(bytes),
        _ => Err("it is not WebAssembly; give the .wasm file that `concertina plugin build` makes".into()),
    }
}

/// The child's side: a component on standard input, and its native code on standard output.
pub fn compile_for_parent(memory_bytes: u64) -> anyhow::Result<()> {
    setrlimit(Resource::Data, Rlimit { current: Some(memory_bytes), maximum: Some(memory_bytes) })?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let mut component = Vec::new();
    io::stdin().read_to_end(&mut component)?;
    let code = Engine::new(&sandbox::config())?.precompile_component(&component)?;
    Ok(io::stdout().write_all(&code)?)
}

impl Sandbox {
    /// Without `limits` the bytes are the host's own, and compile in this process.
    pub(crate) fn component(&self, bytes: &[u8], digest: &str, limits: Option<&Limits>) -> Result<Component, String> {
        let path = self.cache_path(digest);
        // SAFETY: the directory is writable only by this user, and each file in it is this engine's own output, put in
        // place by a rename and never changed.
        if let Some(component) =
            path.as_ref().and_then(|path| unsafe { Component::deserialize_file(&self.engine, path) }.ok())
        {
            return Ok(component);
        }
        let code = match limits {
            Some(limits) => self.compile_in_child(bytes, limits)?,
            None => self.engine.precompile_component(bytes).map_err(|error| format!("{error:#}"))?,
        };
        if let Some(Err(error)) = path.map(|path| store(&path, &code)) {
            tracing::debug!(%error, "compiled plugin code was not cached");
        }
        // SAFETY: `code` comes from wasmtime's compiler, here or in a child of this same program.
        unsafe { Component::deserialize(&self.engine, code) }
            .map_err(|error| format!("it needs more than the sandbox offers: {error:#}"))
    }

    fn cache_path(&self, digest: &str) -> Option<PathBuf> {
        let directory = self.cache.as_ref()?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).ok()?;
        let owner =
            fs::metadata(directory).ok().filter(|found| found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0);
        let mut engine = DefaultHasher::new();
        self.engine.precompile_compatibility_hash().hash(&mut engine);
        owner.map(|_| directory.join(format!("{}-{:016x}", digest.trim_start_matches("sha256:"), engine.finish())))
    }

    fn compile_in_child(&self, bytes: &[u8], limits: &Limits) -> Result<Vec<u8>, String> {
        // Running out of memory kills the whole container, so one compile at a time gets what is left.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock();
        let memory = limits.compile_memory.min(spare_memory(Path::new(CGROUP)).unwrap_or(u64::MAX));
        let mut command = Command::new(&self.compiler.program);
        command.args(&self.compiler.arguments).arg(memory.to_string());
        command
            .env_clear()
            .env("RAYON_NUM_THREADS", "4")
            // The limit counts what the allocator maps ahead of need, which is a gigabyte unless it is told.
            .envs([("MIMALLOC_ARENA_EAGER_COMMIT", "0"), ("MIMALLOC_PAGE_COMMIT_ON_DEMAND", "1")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| format!("the compiler did not start: {error}"))?;
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (sender, finished) = mpsc::channel();
        thread::scope(|scope| {
            // A child that dies early closes the pipe, and its status says why.
            scope.spawn(move || input.map(|mut input| input.write_all(bytes)));
            let errors = scope.spawn(move || read_all(errors));
            scope.spawn(move || sender.send(read_all(output)));
            let code = finished.recv_timeout(limits.compile_time).inspect_err(|_| drop(child.kill()));
            let status = child.wait().map_err(|error| error.to_string())?;
            let said = String::from_utf8_lossy(&errors.join().unwrap_or_default())
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ");
            match (code, status.code()) {
                (Err(_), _) => Err(format!(
                    "it took over {:?} to compile; make it smaller or raise its limits.compileTime",
                    limits.compile_time
                )),
                (Ok(code), Some(0)) => Ok(code),
                (Ok(_), Some(1 | 2)) => Err(format!("it is not a valid component, perhaps cut short ({said:.300})")),
                (Ok(_), _) => Err(format!(
                    "its compile failed, most likely for needing over {} MiB; see limits.compileMemory and the container's memory limit",
                    memory >> 20
                )),
            }
        })
    }
}

const CGROUP: &str = "/sys/fs/cgroup";

/// Most of what the container's limit leaves. `None` without a limit.
fn spare_memory(cgroup: &Path) -> Option<u64> {
    let limit: u64 = fs::read_to_string(cgroup.join("memory.max")).ok()?.trim().parse().ok()?;
    // Cached files give way, and these do not.
    let held = |line: &str| line.strip_prefix("anon ").or(line.strip_prefix("shmem "))?.parse::<u64>().ok();
    let used: u64 = fs::read_to_string(cgroup.join("memory.stat")).ok()?.lines().filter_map(held).sum();
    Some(limit.saturating_sub(used) / 5 * 4)
}

fn read_all(pipe: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    pipe.and_then(|mut pipe| pipe.read_to_end(&mut bytes).ok()).map(|_| bytes).unwrap_or_default()
}

fn store(path: &Path, code: &[u8]) -> io::Result<()> {
    const KEPT: usize = 100;
    let directory = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(code)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    let entries = fs::read_dir(directory)?.flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    files.sort();
    files.iter().rev().skip(KEPT).try_for_each(|(_, old)| fs::remove_file(old))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_compile_gets_most_of_what_the_containers_limit_leaves() {
        let cgroup = tempfile::tempdir().unwrap();
        fs::write(cgroup.path().join("memory.stat"), "anon 80\nfile 400\nshmem 20\n").unwrap();
        for (limit, spare) in [("600\n", Some(400)), ("max\n", None)] {
            fs::write(cgroup.path().join("memory.max"), limit).unwrap();
            assert_eq!(spare_memory(cgroup.path()), spare);
        }
    }
}

//! Runs the binary with all its files in a folder of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::sync::LazyLock;
use std::time::Duration;

use prost::Message;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use tempfile::TempDir;

use super::{Request, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_spanway");

pub fn client_builder() -> ClientBuilder {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Client::builder().no_proxy().timeout(Duration::from_secs(60))
}

pub static CLIENT: LazyLock<Client> = LazyLock::new(|| client_builder().build().unwrap());

pub struct Home {
    folder: TempDir,
    pub variables: Vec<(String, String)>,
    /// Shell commands to run first, such as `ulimit`.
    pub prelude: String,
}

impl Home {
    pub fn with(yaml: impl ToString) -> Self {
        let home =
            Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new(), prelude: String::new() };
        home.write("pipeline.yaml", yaml.to_string());
        home
    }

    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.into(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Every file under `name`, in order.
    pub fn files(&self, name: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            fs::read_dir(path).map_or(vec![path.into()], |entries| {
                entries.flatten().flat_map(|entry| walk(&entry.path())).collect()
            })
        }
        let mut files: Vec<_> = walk(&self.path(name)).into_iter().filter(|path| path.is_file()).collect();
        files.sort();
        files
    }

    /// Nothing of the caller's environment gets through, so no real key or proxy is ever used.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{}\nexec \"$0\" \"$@\"", self.prelude), BINARY]).args(arguments);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("HOME", self.path(""))
            .env("XDG_STATE_HOME", self.path("state"));
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn output(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The message of a command that must fail.
    #[track_caller]
    pub fn error(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn start(self) -> Spanway {
        let child = self.spawn();
        let mut spanway = Spanway { home: self, child, port: 0 };
        spanway.await_port();
        spanway
    }

    fn spawn(&self) -> Child {
        let log = File::create(self.path("log")).unwrap();
        self.command(&[]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }
}

pub struct Spanway {
    pub home: Home,
    pub port: u16,
    child: Child,
}

impl Spanway {
    pub fn start(yaml: impl ToString) -> Self {
        Home::with(yaml).start()
    }

    /// Starts again after [`Self::stop`] or [`Self::kill`], with a new log and on a new port.
    pub fn restart(&mut self) {
        self.child = self.home.spawn();
        self.await_port();
    }

    fn await_port(&mut self) {
        eventually("start-up", || {
            assert!(self.child.try_wait().unwrap().is_none(), "it exited: {}", self.log());
            self.logged_port("receives http on ").map(|port| self.port = port).is_some()
        });
    }

    pub fn logged_port(&self, after: &str) -> Option<u16> {
        let log = self.log();
        let line = log.split_once(after)?.1.split_once('\n')?.0;
        line.split([':', '"', '/', ' ']).find_map(|word| word.parse().ok())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("log")).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        eventually(part, || self.log().contains(part));
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    pub fn admin(&self, path: &str) -> RequestBuilder {
        CLIENT
            .get(format!("http://127.0.0.1:{}{path}", self.logged_port("service.admin.endpoint: ").unwrap()))
    }

    /// The sum of the series whose line has all of these parts, the first being its name.
    pub fn metric(&self, parts: &[&str]) -> f64 {
        let text = self.admin("/metrics").send().unwrap().text().unwrap();
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(parts[0]) && parts.iter().all(|part| line.contains(part))
        };
        text.lines()
            .filter(is_wanted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn request(&self, path: &str, media: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
        CLIENT.post(self.url(path)).header("content-type", format!("application/{media}")).body(body.into())
    }

    pub fn post(&self, request: &Request) -> Response {
        self.request("/v1/traces", "x-protobuf", request.encode_to_vec()).send().unwrap()
    }

    #[track_caller]
    pub fn send(&self, request: &Request) {
        assert_eq!(self.post(request).status(), 200, "{}", self.log());
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("/bin/sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()
                .unwrap()
                .success()
        );
    }

    /// SIGTERM, and a clean exit.
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.child.wait().unwrap().success(), "{}", self.log());
        assert!(!self.log().contains("panicked"), "{}", self.log());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Starts again with standard output and error on a pipe, which the caller need not read.
    pub fn restart_into(&mut self, pipe: std::io::PipeWriter) {
        self.child = self.home.command(&[]).stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
    }

    /// Puts new settings in force.
    pub fn reload(&self, yaml: impl ToString) {
        let before = self.log().matches("reloaded ").count();
        self.home.write("pipeline.yaml", yaml.to_string());
        self.signal("HUP");
        eventually("the reload", || self.log().matches("reloaded ").count() > before);
    }

    pub fn peak_mib(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
    }

    /// All that it has written: its log and its storage folder.
    pub fn written(&self) -> Vec<u8> {
        let files = self.home.files("state").into_iter().chain([self.home.path("log")]);
        files.flat_map(|path| fs::read(path).unwrap_or_default()).collect()
    }
}

impl Drop for Spanway {
    fn drop(&mut self) {
        self.kill();
    }
}

//! Headless Chromium, driven through chromedriver's WebDriver protocol.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::Server;
use crate::rig::eventually;
use crate::rig::http::{agent, read};

/// The key under which WebDriver gives an element's ID.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Server,
    session: String,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let driver = Server::start("chromedriver", |command, port, _| {
            command.arg(format!("--port={}", port.number()));
        });
        eventually("chromedriver listens", || {
            Ok(agent().get(driver.url("/status")).call()?)
        });
        let flags = "--headless --disable-gpu --disable-quic --disable-background-networking --no-first-run \
                     --disable-component-update --disable-sync --no-proxy-server --hide-scrollbars";
        let mut flags = Vec::from_iter(flags.split(' ').map(str::to_owned));
        flags.push(format!(
            "--user-data-dir={}",
            driver.folder.path().join("profile").display()
        ));
        // Whatever the page or the browser itself might ask for, only loopback is reached.
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".to_owned());
        flags.extend(
            rustix::process::geteuid()
                .is_root()
                .then(|| "--no-sandbox".to_owned()),
        );
        let wishes =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self {
            driver,
            session: "/session".to_owned(),
        };
        let opened = browser
            .call("", json!({"capabilities": {"alwaysMatch": wishes}}))
            .unwrap();
        browser.session = format!("/session/{}", opened["sessionId"].as_str().unwrap());
        browser.call("/url", json!({"url": url})).unwrap();
        browser
    }

    fn call(&self, path: &str, body: Value) -> Result<Value> {
        let request = agent().post(self.driver.url(&format!("{}{path}", self.session)));
        let (status, answer) = read(
            request
                .content_type("application/json")
                .send(body.to_string())?,
        )?;
        ensure!(status == 200, "{path}: {answer}");
        Ok(serde_json::from_str::<Value>(&answer)?["value"].take())
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.call("/execute/sync", script).unwrap()
    }

    /// What each of the elements shows.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let shown = self.evaluate(&format!(
            "{all}.filter(it => it.checkVisibility()).map(it => it.innerText)"
        ));
        serde_json::from_value(shown).unwrap()
    }

    /// Waits until the first of the elements shows all of `parts`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, parts: &[&str]) {
        eventually(&format!("{selector} shows {parts:?}"), || {
            let text = self.texts(selector).into_iter().next().unwrap_or_default();
            ensure!(parts.iter().all(|it| text.contains(it)), "{text}");
            Ok(())
        });
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self
            .call(
                "/element",
                json!({"using": "css selector", "value": selector}),
            )
            .unwrap();
        let id = found[ELEMENT].as_str().unwrap();
        self.call(&format!("/element/{id}/{action}"), body).unwrap();
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text}));
    }

    /// Errors of scripts, refused loads and the like, since this was last called.
    pub fn complaints(&self) -> Value {
        self.call("/se/log", json!({"type": "browser"})).unwrap()
    }

    /// Saves it beside the build, in `tmp/screenshots`.
    pub fn photograph(&self, name: &str, (width, height): (u32, u32)) {
        let devtools = |cmd, params| {
            self.call("/goog/cdp/execute", json!({"cmd": cmd, "params": params}))
                .unwrap()
        };
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        devtools("Emulation.setDeviceMetricsOverride", screen);
        let picture = devtools("Page.captureScreenshot", json!({}));
        let folder = format!("{}/screenshots", env!("CARGO_TARGET_TMPDIR"));
        std::fs::create_dir_all(&folder).unwrap();
        let bytes = BASE64_STANDARD
            .decode(picture["data"].as_str().unwrap())
            .unwrap();
        std::fs::write(format!("{folder}/{name}.png"), bytes).unwrap();
    }
}

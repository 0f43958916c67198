//! A small cloud on loopback. It stores what it is given, pages its listings and, as the real
//! services may, ignores every filter.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use axum_server::tls_rustls::RustlsConfig;
use serde_json::{Value, json};

pub const PASSWORD: &str = "correct horse";

pub type Reply = (u16, Value);
/// Sees each call as `METHOD PATH?QUERY`, with its body, and may answer in the mock's place.
pub type Override = Box<dyn FnMut(&mut World, &str, &Value) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct World {
    pub url: String,
    pub project: String,
    pub page_size: usize,
    /// The only token that is accepted is the one with this number.
    pub token: u32,
    /// By the collection's name in the path.
    pub objects: BTreeMap<String, Vec<Value>>,
    pub calls: Vec<String>,
    made: u32,
    hook: Option<Override>,
}

pub struct Mock {
    world: Arc<Mutex<World>>,
    /// The certificate of a mock that serves HTTPS, in PEM.
    pub certificate: String,
}

impl Mock {
    pub async fn start(tls: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url =
            format!("http{}://{}", if tls { "s" } else { "" }, listener.local_addr().unwrap());
        let mut world = World { url, project: "demo".into(), page_size: 1000, ..World::default() };
        world.add("flavors", json!({ "name": "small", "vcpus": 2, "ram": 2048, "disk": 20 }));
        world.add("images", json!({ "name": "debian", "status": "active" }));
        world.add("networks", json!({ "name": "Ext-Net", "router:external": true }));

        let world = Arc::new(Mutex::new(world));
        let app = axum::Router::new().fallback(serve).with_state(world.clone()).into_make_service();
        let server = axum_server::Server::<SocketAddr>::from_listener(
            tokio::net::TcpListener::from_std(listener).unwrap(),
        );
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        if tls {
            #[expect(deprecated, reason = "ring is the one TLS backend")]
            rustls::crypto::ring::default_provider().install_default().ok();
            let (chain, key) = (vec![made.cert.der().to_vec()], made.signing_key.serialize_der());
            let config = RustlsConfig::from_der(chain, key).await.unwrap();
            let acceptor = axum_server::tls_rustls::RustlsAcceptor::new(config);
            tokio::spawn(server.acceptor(acceptor).serve(app));
        } else {
            tokio::spawn(server.serve(app));
        }
        Self { world, certificate: made.cert.pem() }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn intercept(
        &self,
        hook: impl FnMut(&mut World, &str, &Value) -> Option<Reply> + Send + 'static,
    ) {
        self.world().hook = Some(Box::new(hook));
    }

    /// How many calls began like this.
    pub fn count(&self, start: &str) -> usize {
        self.world().calls.iter().filter(|call| call.starts_with(start)).count()
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let mut world = world.lock().unwrap();
    let (call, body) =
        (format!("{method} {uri}"), serde_json::from_slice(&body).unwrap_or_default());
    let is_known =
        headers.get("x-auth-token").is_some_and(|token| *token == world.token.to_string());
    let (status, reply) = if is_known || uri.path() == "/v3/auth/tokens" {
        world.calls.push(call.clone());
        let mut hook = world.hook.take();
        let reply = hook.as_mut().and_then(|hook| hook(&mut world, &call, &body));
        world.hook = hook;
        reply.unwrap_or_else(|| world.answer(&call, &body))
    } else {
        (401, json!({ "error": { "message": "The request requires authentication." } }))
    };
    let token = [("x-subject-token", world.token.to_string())];
    let pause = (status == 503).then_some([("retry-after", "4")]);
    (StatusCode::from_u16(status).unwrap(), token, pause, axum::Json(reply))
}

impl World {
    pub fn all(&mut self, collection: &str) -> &mut Vec<Value> {
        self.objects.entry(collection.to_owned()).or_default()
    }

    pub fn add(&mut self, collection: &str, mut object: Value) -> Value {
        self.made += 1;
        object["id"] = json!(format!("id-{}", self.made));
        object["project_id"] = json!(self.project);
        self.all(collection).push(object.clone());
        object
    }

    pub fn find(&mut self, collection: &str, id: &str) -> Option<&mut Value> {
        self.all(collection).iter_mut().find(|object| object["id"] == id)
    }

    pub fn answer(&mut self, call: &str, body: &Value) -> Reply {
        let (method, uri) = call.split_once(" /").unwrap();
        let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
        let parts: Vec<&str> = path.split('/').skip(1).collect();
        let not_found = (404, json!({ "itemNotFound": { "message": "It could not be found." } }));
        match (method, &parts[..]) {
            ("POST", ["auth", "tokens"]) => self.log_in(body),
            ("GET", ["limits"] | ["quotas", ..]) => not_found,
            ("GET", ["os-availability-zone"]) => {
                let zone = json!({ "zoneName": "nova", "zoneState": { "available": true } });
                (200, json!({ "availabilityZoneInfo": [zone] }))
            }
            ("GET", [collection] | [collection, "detail"]) => (200, self.page(collection, query)),
            ("GET", [collection, id]) => match self.find(collection, id) {
                Some(object) => (200, json!({ one(collection): object })),
                None => not_found,
            },
            ("POST", ["security-group-rules"]) => {
                for rule in body["security_group_rules"].as_array().unwrap() {
                    let group =
                        self.find("security-groups", rule["security_group_id"].as_str().unwrap());
                    group.unwrap()["security_group_rules"]
                        .as_array_mut()
                        .unwrap()
                        .push(rule.clone());
                }
                (201, json!({}))
            }
            ("POST", [collection]) => {
                let object = self.create(collection, body[one(collection)].clone());
                (201, json!({ one(collection): object }))
            }
            ("POST", ["servers", id, "action"]) => {
                let status = if body.get("os-stop").is_some() { "SHUTOFF" } else { "ACTIVE" };
                self.find("servers", id).unwrap()["status"] = json!(status);
                (202, Value::Null)
            }
            ("POST", ["servers", id, "metadata"]) => {
                let metadata = &mut self.find("servers", id).unwrap()["metadata"];
                let more = body["metadata"].as_object().unwrap().clone();
                metadata.as_object_mut().unwrap().extend(more);
                (200, json!({ "metadata": metadata }))
            }
            ("DELETE", [collection, id]) => {
                self.all(collection).retain(|object| object["id"] != *id);
                (200, Value::Null)
            }
            _ => (400, json!({ "message": format!("the mock does not know {call}") })),
        }
    }

    fn log_in(&mut self, body: &Value) -> Reply {
        if body["auth"]["identity"]["password"]["user"]["password"] != PASSWORD {
            return (
                401,
                json!({ "error": { "message": "The request requires authentication." } }),
            );
        }
        let service = |kind: &str, path: &str| {
            let at =
                |interface, url| json!({ "interface": interface, "region_id": "One", "url": url });
            let public = at("public", format!("{}{path}", self.url));
            json!({ "type": kind, "endpoints": [public, at("internal", format!("{}/no/no", self.url))] })
        };
        let token = json!({
            "project": { "id": self.project },
            "issued_at": "2026-01-01T00:00:00.000000Z",
            "expires_at": "2026-01-01T01:00:00.000000Z",
            "catalog": [service("compute", "/v2.1"), service("network", "/"), service("image", "/v2")],
        });
        (201, json!({ "token": token }))
    }

    fn page(&mut self, collection: &str, query: &str) -> Value {
        let offset = query.split('&').find_map(|pair| pair.strip_prefix("offset="));
        let (offset, size) = (offset.map_or(0, |n| n.parse().unwrap()), self.page_size);
        let items: Vec<_> = self.all(collection).iter().skip(offset).take(size).cloned().collect();
        let many = format!("{}s", one(collection));
        let mut page = json!({ &many: items });
        // Behind a proxy, a service names an address of its own that clients cannot use.
        let link = format!("{}/wrong/place?offset={}", self.url, offset + size);
        match collection {
            _ if items.len() < size => {}
            "os-server-groups" => {}
            "images" => page["next"] = json!(format!("/v2/images?offset={}", offset + size)),
            _ => page[format!("{many}_links")] = json!([{ "rel": "next", "href": link }]),
        }
        page
    }

    fn create(&mut self, collection: &str, mut object: Value) -> Value {
        match collection {
            "security-groups" => object["security_group_rules"] = json!([]),
            "ports" => object["mac_address"] = json!(format!("fa:16:3e:00:00:{:02x}", self.made)),
            "servers" => {
                object["status"] = json!("ACTIVE");
                object["flavor"] =
                    json!({ "original_name": "small", "vcpus": 2, "ram": 2048, "disk": 20 });
                object["image"] = json!({ "id": object["imageRef"] });
                object["addresses"] = json!({ "lan": [] });
            }
            _ => {}
        }
        let object = self.add(collection, object);
        for network in object["networks"].as_array().into_iter().flatten() {
            let port = self.find("ports", network["port"].as_str().unwrap()).unwrap();
            port["device_id"] = object["id"].clone();
            port["device_owner"] = json!("compute:nova");
        }
        object
    }
}

fn one(collection: &str) -> String {
    collection.trim_start_matches("os-").trim_end_matches('s').replace('-', "_")
}

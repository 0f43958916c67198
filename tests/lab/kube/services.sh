# shellcheck shell=bash
# What a machine would fetch from, on the switch: DNS, the package repositories and a registry.
# Every request is a line "HOST STATUS PATH" in $DIR/requests.log.

REGISTRY=http://127.0.0.1:5000
# Machines trust the first authority from the start. The second is a company's own.
PUBLIC_HOSTS=(deb.debian.org pkgs.k8s.io registry.k8s.io ghcr.io)
COMPANY_HOSTS=(mirror.example.org registry.example.org)

# make_authority NAME HOST...: an authority, and its certificate for the hosts.
make_authority() {
    local tls=$DIR/served/tls/$1 names
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650)
    names=$(printf 'DNS:%s,' "${@:2}")
    mkdir -p "${tls%/*}"
    "${new[@]}" -subj "/CN=lab $1 CA" -keyout "$tls-ca.key" -out "$tls-ca.crt" 2>/dev/null
    "${new[@]}" -subj "/CN=$2" -keyout "$tls.key" -out "$tls.crt" -CA "$tls-ca.crt" -CAkey "$tls-ca.key" \
        -addext "subjectAltName=${names%,}" -addext basicConstraints=CA:false 2>/dev/null
}

make_authorities() {
    make_authority public "${PUBLIC_HOSTS[@]}"
    make_authority company "${COMPANY_HOSTS[@]}"
}

install_registry() {
    local set
    say "building flannel and filling the registry"
    build_network_images
    rm -rf "$DIR/served/registry"
    switch_up
    services_up
    for set in "${VERSIONS[@]}" network; do push_images "$set"; done
    cmd_down
}

# Pid 1 of the services' own namespace, so that they all end with it.
cmd__services() {
    local host records=()
    record_pid "$DIR/services.pid"
    mount --bind "$DIR/served" "$ROOT/srv"
    mount --rbind /dev "$ROOT/dev"
    mount -t proc proc "$ROOT/proc"
    mount -t tmpfs tmpfs "$ROOT/run"
    mount -t tmpfs tmpfs "$ROOT/var/lib/nginx"
    touch "$DIR/requests.log" "$ROOT/run/requests.log"
    mount --bind "$DIR/requests.log" "$ROOT/run/requests.log"

    put "$ROOT/run/registry.yaml" <<END
version: 0.1
log: { level: error, accesslog: { disabled: true } }
storage: { filesystem: { rootdirectory: /srv/registry } }
http: { addr: "${REGISTRY#http://}", secret: lab }
END
    put "$ROOT/run/logins" <<<'puller:{PLAIN}lab-registry-password'
    put "$ROOT/run/nginx.conf" <<END
user root;
daemon off;
events {}
http {
    log_format short '\$host \$status \$uri';
    access_log /run/requests.log short;
    root /srv/www;
    proxy_buffering off;
    server {
        listen [::]:443 ssl default_server ipv6only=off;
        ssl_certificate /srv/tls/public.crt;
        ssl_certificate_key /srv/tls/public.key;
        location /v2/ { proxy_pass $REGISTRY; }
    }
    server {
        listen [::]:443 ssl;
        server_name ${COMPANY_HOSTS[*]};
        ssl_certificate /srv/tls/company.crt;
        ssl_certificate_key /srv/tls/company.key;
        location /v2/ { auth_basic lab; auth_basic_user_file /run/logins; proxy_pass $REGISTRY; }
    }
}
END
    for host in "${PUBLIC_HOSTS[@]}" "${COMPANY_HOSTS[@]}"; do records+=("--host-record=$host,$NET.1,$SWITCH6"); done
    chroot "$ROOT" dnsmasq --keep-in-foreground --no-resolv --no-hosts --address=/#/ "${records[@]}" &
    chroot "$ROOT" docker-registry serve /run/registry.yaml &
    chroot "$ROOT" nginx -e stderr -c /run/nginx.conf &
    wait -n
}

cmd_services() { services_up; }

services_answer() {
    in_switch curl -fs --noproxy '*' --max-time 2 --cacert "$DIR/served/tls/public-ca.crt" \
        --resolve "ghcr.io:443:$NET.1" https://ghcr.io/v2/
}

services_up() (
    flock 9
    live_pid "$DIR/services.pid" >/dev/null && return
    in_switch setsid -f unshare --pid --mount --fork "$SELF" _services "$DIR" \
        </dev/null >"$DIR/services.log" 2>&1 9>&-
    retry 30 services_answer || die "the services did not start: $(tail -n 5 "$DIR/services.log")"
) 9>"$DIR/services.lock"

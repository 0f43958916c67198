# shellcheck shell=bash
# Cinder and Octavia for openstack-lab's first region. Nova sends no service token, so Cinder keeps
# the attachments of a deleted server, as on a cloud that is set up so.

# Cinder's own fake driver would run LVM's tools for these.
write_volume_driver() {
    cat >"$DIR/python/lab_volumes.py" <<'EOF'
from cinder.tests import fake_driver


class Driver(fake_driver.FakeLoggingVolumeDriver):
    def get_volume_stats(self, refresh=False):
        return {"volume_backend_name": "fake", "vendor_name": "lab", "driver_version": "1",
                "storage_protocol": "iSCSI", "reserved_percentage": 0,
                "total_capacity_gb": 100000, "free_capacity_gb": 100000}

    def clone_image(self, *arguments):
        return None, True

    def extend_volume(self, volume, new_size):
        pass
EOF
}

configure_cinder() {
    # Some of the filters that Cinder's stock file allows a member.
    echo '{"volume": ["name", "status", "metadata"]}' >"$ETC/cinder-filters.json"
    cat >"$ETC/cinder.conf" <<EOF
[DEFAULT]
my_ip = 127.0.0.1
osapi_volume_listen = 127.0.0.1
osapi_volume_listen_port = ${CINDER##*:}
osapi_volume_workers = 1
state_path = $DIR/data/$REGION
api_paste_config = $ETC/cinder-paste.ini
resource_query_filters_file = $ETC/cinder-filters.json
transport_url = $(amqp_url)
glance_api_servers = $GLANCE
enabled_backends = fake
service_down_time = 600
scheduler_driver_init_wait_time = 5
[fake]
volume_driver = lab_volumes.Driver
target_helper = fake
[database]
connection = $(db_url cinder_1)
[oslo_concurrency]
lock_path = $DIR/data/$REGION/lock
$(service_login keystone_authtoken nova)
EOF
    cat >"$ETC/cinder-paste.ini" <<EOF
[pipeline:osapi_volume]
pipeline = access_log root
[composite:root]
use = call:cinder.api:root_app_factory
/ = versions
/v3 = v3
[pipeline:versions]
pipeline = faults versions_app
[app:versions_app]
paste.app_factory = cinder.api.versions:Versions.factory
[pipeline:v3]
pipeline = faults authtoken context api
[app:api]
paste.app_factory = cinder.api.v3.router:APIRouter.factory
[filter:faults]
paste.filter_factory = cinder.api.middleware.fault:FaultWrapper.factory
[filter:context]
paste.filter_factory = cinder.api.middleware.auth:CinderKeystoneContext.factory
$(paste_filters)
EOF
}

configure_octavia() {
    # It signs a certificate for each amphora, also for one that does not exist.
    [[ -e $ETC/octavia-ca.pem ]] || openssl req -x509 -newkey rsa:2048 -subj /CN=lab -days 30 \
        -passout "pass:$PASSWORD" -keyout "$ETC/octavia-ca.key" -out "$ETC/octavia-ca.pem" 2>/dev/null
    cat >"$ETC/octavia.conf" <<EOF
[DEFAULT]
transport_url = $(amqp_url)
[api_settings]
bind_host = 127.0.0.1
bind_port = ${OCTAVIA##*:}
[oslo_messaging]
topic = octavia
[controller_worker]
workers = 1
amphora_driver = amphora_noop_driver
compute_driver = compute_noop_driver
network_driver = network_noop_driver
image_driver = image_noop_driver
client_ca = $ETC/octavia-ca.pem
[certificates]
cert_manager = local_cert_manager
ca_certificate = $ETC/octavia-ca.pem
ca_private_key = $ETC/octavia-ca.key
ca_private_key_passphrase = $PASSWORD
[database]
connection = $(db_url octavia_1)
$(service_login keystone_authtoken service_auth)
EOF
}

start_cinder() {
    local name
    for name in api scheduler volume; do
        start "$REGION-cinder-$name" "$DIR/bin/cinder-$name" --config-file "$ETC/cinder.conf"
    done
}

start_octavia() {
    local name
    for name in api worker; do
        start "$REGION-octavia-$name" "/usr/bin/octavia-$name" --config-file "$ETC/octavia.conf"
    done
}

seed_cinder_and_octavia() { # ADMIN DEMO: the two projects' IDs
    local user role
    api GET "$CINDER/v3/$1/types" | jq -e 'any(.volume_types[]; .name == "fast")' ||
        api POST "$CINDER/v3/$1/types" '{"volume_type": {"name": "fast"}}'
    api PUT "$CINDER/v3/$1/os-quota-sets/$2" '{"quota_set": {"volumes": 40}}'
    user=$(api GET "$KEYSTONE/users?name=demo" | jq -er '.users[0].id')
    role=$(ensure "$KEYSTONE/roles" name=load-balancer_member '{"role": {"name": "load-balancer_member"}}')
    api PUT "$KEYSTONE/projects/$2/users/$user/roles/$role"
}

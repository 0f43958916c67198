# shellcheck shell=bash
# Container images, made of real programs under the names that the flavours expect.

# layer NAME: pack $DIR/build/NAME as an image layer and print its digest.
layer() {
    local tmp=$DIR/build/layer.tmp sum
    tar -C "$DIR/build/$1" --sort=name --mtime=@0 --numeric-owner -cf "$tmp" .
    sum=$(sha256sum "$tmp" | cut -d' ' -f1)
    mv "$tmp" "$DIR/build/archive/$sum.tar"
    echo "$sum"
}

# image REF NAME ENTRYPOINT_JSON: add base layer + layer NAME to the archive.
image() {
    local top; top=$(layer "$2")
    put "$DIR/build/archive/$2.json" <<END
{"architecture":"amd64","os":"linux",
 "config":{"Env":["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"],"Entrypoint":$3},
 "rootfs":{"type":"layers","diff_ids":["sha256:$BASE_LAYER","sha256:$top"]}}
END
    ENTRIES+=("{\"Config\":\"$2.json\",\"RepoTags\":[\"$1\"],\"Layers\":[\"$BASE_LAYER.tar\",\"$top.tar\"]}")
}

# with_libs DEST FILE...: copy files of the machine root, and their libraries.
with_libs() {
    local dest=$1 f; shift
    for f in "$@" $(chroot "$ROOT" ldd "$@" | grep -oE '/[^ :]+\.so[^ :]*' | sort -u); do
        chroot "$ROOT" cat "$f" | put "$dest$f" 755
    done
}

# with_iptables DEST: iptables and nft, as kube-proxy and flannel call them.
with_iptables() {
    local name extensions=("$ROOT"/usr/lib/x86_64-linux-gnu/xtables/*.so)
    with_libs "$1" /usr/sbin/{xtables-nft-multi,nft,conntrack} "${extensions[@]#"$ROOT"}"
    for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$1/usr/sbin/$name"; done
}

# Starts a set of images, which all stand on busybox and glibc.
begin_images() {
    local b=$DIR/build name
    ENTRIES=()
    rm -rf "$b"; mkdir -p "$b"/{archive,busybox,base/{bin,tmp,run,etc}}
    cp "$ROOT/bin/busybox" "$b/base/bin/"
    for name in $("$ROOT/bin/busybox" --list); do
        [[ $name == busybox ]] || ln -s busybox "$b/base/bin/$name"
    done
    with_libs "$b/base" /lib/x86_64-linux-gnu/lib{resolv.so.2,pthread.so.0,dl.so.2}
    chmod 1777 "$b/base/tmp"
    BASE_LAYER=$(layer base)
}

# end_images SET: leaves them in $DIR/images/SET, as an unpacked Docker archive.
end_images() {
    (IFS=,; echo "[${ENTRIES[*]}]") >"$DIR/build/archive/manifest.json"
    rm -rf "$DIR/images/$1"; mkdir -p "$DIR/images"
    mv "$DIR/build/archive" "$DIR/images/$1"
    rm -rf "$DIR/build"
}

# ref_of NAME: the image name under which this kubeadm expects a component.
ref_of() { grep "/$1:" "$DIR/images.txt"; }

# build_images VERSION: what kubeadm pulls, and the image for test pods.
build_images() {
    local b=$DIR/build bin=$DIR/conda/$1/bin c
    "$bin/kubeadm" config images list --kubernetes-version "v$1" >"$DIR/images.txt"
    begin_images

    # "kubeadm upgrade" runs "pause -v" as a Job and waits for it to end.
    put "$b/pause/pause" 755 <<'END'
#!/bin/sh
[ "$1" != -v ] || exit 0
trap 'exit 0' TERM INT
sleep 2147483647 & wait
END
    image "$(ref_of pause)" pause '["/pause"]'
    image localhost/busybox:lab busybox null
    for c in kube-apiserver kube-controller-manager kube-scheduler; do
        install -D "$bin/$c" "$b/$c/usr/local/bin/$c"
        image "$(ref_of $c)" $c null
    done

    # kube-proxy: the conntrack table's size belongs to the host; leave it be.
    install -D "$bin/kube-proxy" "$b/kube-proxy/opt/kube-proxy"
    with_iptables "$b/kube-proxy"
    put "$b/kube-proxy/usr/local/bin/kube-proxy" 755 <<'END'
#!/bin/sh
sed 's/^  maxPerCore:.*/  maxPerCore: 0/' /var/lib/kube-proxy/config.conf >/tmp/config.conf
exec /opt/kube-proxy "$@" --config=/tmp/config.conf
END
    image "$(ref_of kube-proxy)" kube-proxy null

    # etcd is 3.5 under the tag of 3.6: give two flags their older names.
    install -D "$ROOT/opt/etcd/etcd" "$b/etcd/opt/etcd"
    install -D -t "$b/etcd/usr/local/bin" "$ROOT"/opt/etcd/etcd{ctl,utl}
    put "$b/etcd/usr/local/bin/etcd" 755 <<'END'
#!/bin/sh
for arg; do
    shift
    case $arg in
        --feature-gates=InitialCorruptCheck=true) arg=--experimental-initial-corrupt-check=true ;;
        --watch-progress-notify-interval=*) arg=--experimental-${arg#--} ;;
    esac
    set -- "$@" "$arg"
done
exec /opt/etcd "$@"
END
    image "$(ref_of etcd)" etcd null

    # CoreDNS is 1.8, which does not know the cache plugin's "disable".
    install -D "$bin/coredns" "$b/coredns/opt/coredns"
    put "$b/coredns/coredns" 755 <<'END'
#!/bin/sh
sed '/^ *disable /d' /etc/coredns/Corefile >/dev/shm/Corefile
exec /opt/coredns -conf /dev/shm/Corefile
END
    image "$(ref_of coredns)" coredns '["/coredns"]'

    end_images "$1"
}

# default_image NAME: the image that the kubeadm flavour names when the cluster file does not.
default_image() {
    grep -rhoE "ghcr\.io/[a-z-]+/$1:[^\"]+" "${SELF%/*}"/../../{plugins/kubeadm,sdk}/src | sort -u
}

# go_program MODULE VERSION [FOLDER]: builds the program unless that is done, and prints its path.
# It is not optimised, to save time.
go_program() {
    local package=$1${3:+/$3} bin
    bin=$DIR/go/${package//\//-}-$2
    [[ -x $bin/program ]] || (
        rm -rf "$bin" && mkdir -p "$bin" && cd "$bin" && go mod init lab &&
            go mod edit -require "$1@$2" \
                -replace "github.com/tencentcloud/tencentcloud-sdk-go/tencentcloud/vpc=${SELF%/*}/kube/tencent-vpc" &&
            go build -mod=mod -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o program "$package"
    ) >&2 || return
    echo "$bin/program"
}

# Flannel and kube-vip, under the names that the flavour gives them.
build_network_images() {
    local b=$DIR/build flannel program
    flannel=$(default_image flannel)
    begin_images

    program=$(go_program github.com/flannel-io/flannel "${flannel##*:}")
    install -D "$program" "$b/flannel/opt/bin/flanneld"
    program=$(go_program github.com/flannel-io/flannel "${flannel##*:}" cmd/install_conf)
    install -D "$program" "$b/flannel/opt/bin/install-conf"
    with_iptables "$b/flannel"
    image "$flannel" flannel '["/opt/bin/flanneld"]'

    # The last release of flannel's CNI plugin before it moved to a module that not every mirror has.
    program=$(go_program github.com/containernetworking/plugins v0.9.1 plugins/meta/flannel)
    install -D "$program" "$b/cni/flannel"
    image "$(default_image flannel-cni-plugin)" cni null
    install -D "${SELF%/*}/kube/stand-ins/flannel-cni-ipv6" "$b/cni-ipv6/flannel"
    image ghcr.io/lab/flannel-cni-ipv6:lab cni-ipv6 null

    install -D "${POOLWRIGHT_KUBE_VIP:-${SELF%/*}/kube/stand-ins/kube-vip}" "$b/kube-vip/kube-vip"
    with_libs "$b/kube-vip" /usr/bin/{bash,curl}
    image "$(default_image kube-vip)" kube-vip '["/kube-vip"]'
    end_images network
}

# upload_blob NAME FILE: prints the fields of its descriptor.
upload_blob() {
    local sum location
    sum=$(sha256sum "$2" | cut -d' ' -f1)
    location=$(in_switch curl -fsS --noproxy '*' -X POST -w '%header{location}' "$REGISTRY/v2/$1/blobs/uploads/")
    in_switch curl -fsS --noproxy '*' -T "$2" "$location&digest=sha256:$sum" >&2 || return
    echo "\"digest\":\"sha256:$sum\",\"size\":$(stat -c %s "$2")"
}

# push_images SET: one registry answers under every host name. Layers are not compressed, to save time.
push_images() {
    local ref config base top name type=application/vnd.oci.image
    while read -r ref config base top; do
        name=${ref#*/}; name=${name%:*}
        config=$(upload_blob "$name" "$DIR/images/$1/$config")
        base=$(upload_blob "$name" "$DIR/images/$1/$base")
        top=$(upload_blob "$name" "$DIR/images/$1/$top")
        in_switch curl -fsS --noproxy '*' -X PUT -H "Content-Type: $type.manifest.v1+json" \
            --data-binary @- "$REGISTRY/v2/$name/manifests/${ref##*:}" <<END
{"schemaVersion":2,"mediaType":"$type.manifest.v1+json","config":{"mediaType":"$type.config.v1+json",$config},
 "layers":[{"mediaType":"$type.layer.v1.tar",$base},{"mediaType":"$type.layer.v1.tar",$top}]}
END
    done < <(jq -r '.[] | [.RepoTags[0], .Config, .Layers[]] | @tsv' "$DIR/images/$1/manifest.json")
}

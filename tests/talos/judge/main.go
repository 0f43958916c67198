// Talos's own configuration library, as a judge. It is built once for each version of Talos, reads
// one request as JSON, and prints the result or fails with the library's words.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/compatibility"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	roles "github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/validation"
)

type request struct {
	// The configuration to start from. With none, one is generated from the fields below.
	Configuration string
	Patches       []string
	// The versions of Talos and Kubernetes that must go together.
	Talos, Kubernetes string

	Defaults, Role, Endpoint, Installer, Secrets string
}

// A machine that has yet to install itself, for which validation is strictest.
type metal struct{}

func (metal) String() string        { return "metal" }
func (metal) RequiresInstall() bool { return true }
func (metal) InContainer() bool     { return false }

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func generated(r request) []byte {
	input := must(generate.NewInput("demo", r.Endpoint, strings.TrimPrefix(r.Kubernetes, "v"),
		generate.WithVersionContract(must(config.ParseContractFromVersion(r.Defaults))),
		generate.WithSecretsBundle(must(secrets.LoadBundle(r.Secrets))),
		generate.WithInstallDisk("/dev/sda"),
		generate.WithInstallImage(r.Installer),
		generate.WithClusterDiscovery(true),
	))
	return must(must(input.Config(must(roles.ParseType(r.Role)))).Bytes())
}

func main() {
	var r request
	check(json.NewDecoder(os.Stdin).Decode(&r))
	talos := must(compatibility.ParseTalosVersion(&machine.VersionInfo{Tag: r.Talos}))
	check(must(compatibility.ParseKubernetesVersion(strings.TrimPrefix(r.Kubernetes, "v"))).SupportedWith(talos))

	text := []byte(r.Configuration)
	if len(text) == 0 {
		text = generated(r)
	}
	var patches []configpatcher.Patch
	for _, patch := range r.Patches {
		patches = append(patches, must(configpatcher.LoadPatch([]byte(patch))))
	}
	text = must(must(configpatcher.Apply(configpatcher.WithBytes(text), patches)).Bytes())
	loaded := must(configloader.NewFromBytes(text))
	for _, warning := range must(validate(loaded, validation.WithLocal())) {
		fmt.Fprintln(os.Stderr, warning)
	}
	// Written from the library's own types, so that only what Talos understood is compared.
	fmt.Print(must(loaded.EncodeString(encoder.WithComments(encoder.CommentsDisabled))))
}

// The method was renamed in Talos 1.14.
func validate(loaded any, option validation.Option) ([]string, error) {
	type renamed interface {
		ValidateAsClient(validation.RuntimeMode, ...validation.Option) ([]string, error)
	}
	type first interface {
		Validate(validation.RuntimeMode, ...validation.Option) ([]string, error)
	}
	if it, ok := loaded.(renamed); ok {
		return it.ValidateAsClient(metal{}, option)
	}
	return loaded.(first).Validate(metal{}, option)
}

package project

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/partlog/partlog"
	root   = "../.."
)

// layers is the import order: a package uses only those before it, also by way of internal ones. "" is the root.
var layers = []string{
	"/record", "/vfs", "/index", "/segment", "/log", "/retention", "/compaction", "/replica", "/partition",
	"/controller", "/group", "/internal/cluster/broker", "", "/partlogtest", "/kafka", "/cmd/partlog",
}

var coreDependencies = []string{
	"github.com/edsrzf/mmap-go", "github.com/cespare/xxhash/v2", "github.com/klauspost/compress",
	"github.com/pierrec/lz4/v4", "github.com/gofrs/flock", "golang.org/x/sys", "golang.org/x/sync",
}

// list runs go list with a format that gives a key and then its values, on one line.
func list(t *testing.T, format string, args ...string) map[string][]string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-f", format}, args...)...)
	cmd.Dir = root
	out, err := cmd.Output()
	require.NoError(t, err)
	listed := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		if words := strings.Fields(line); len(words) > 0 {
			listed[words[0]] = words[1:]
		}
	}
	return listed
}

func TestPackagesImportOnlyLowerLayers(t *testing.T) {
	all := list(t, `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	for rank, layer := range layers {
		require.Contains(t, all, module+layer)
		for _, higher := range layers[rank+1:] {
			require.NotContains(t, all[module+layer], module+higher, "%q uses %q", layer, higher)
		}
	}
	for path := range all {
		name := strings.TrimPrefix(path, module)
		known := slices.Contains(layers, name) || strings.HasPrefix(name, "/internal/") || strings.HasPrefix(name, "/examples/") || strings.HasPrefix(name, "/kafka/internal/")
		require.True(t, known, "%s has no place in the import order", path)
	}
}

func TestRootLinksOnlyTheCoreDependencies(t *testing.T) {
	linked := list(t, `{{.ImportPath}} {{with .Module}}{{.Path}}{{end}}`, "-deps", ".")
	require.NotContains(t, linked, "net/http")
	require.NotContains(t, linked, "testing")
	for path, from := range linked {
		if len(from) > 0 && from[0] != module {
			require.Contains(t, coreDependencies, from[0], path)
		}
	}
}

func TestExamplesUseOnlyThePublicAPI(t *testing.T) {
	examples := list(t, `{{.ImportPath}} {{join .Imports " "}}`, "./examples/...")
	require.NotEmpty(t, examples)
	for example, imports := range examples {
		for _, path := range imports {
			require.NotContains(t, path, "/internal/", example)
		}
	}
}

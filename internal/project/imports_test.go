package project

import (
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	module = "github.com/partlog/partlog"
	root   = "../.."
)

// tableRow matches a package in the architecture page's first table, which is the import order.
var tableRow = regexp.MustCompile("(?m)^\\| `([a-z/.]+)` \\|")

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
	page, _, _ := strings.Cut(pages(t)[root+"/docs/architecture.md"], "## A record's way")
	var layers []string
	for _, row := range tableRow.FindAllStringSubmatch(page, -1) {
		layers = append(layers, path.Join(module, row[1]))
	}
	all := list(t, `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	for rank, layer := range layers {
		require.Contains(t, all, layer)
		for _, higher := range layers[rank+1:] {
			require.NotContains(t, all[layer], higher, "%q uses %q", layer, higher)
		}
	}
	forTests := []string{"/internal/clustertest", "/internal/integration", "/internal/ostest", "/internal/project", "/internal/rapidtest", "/internal/realkafka", "/internal/sim", "/kafkaserver/internal/wiretest"}
	for found := range all {
		name := strings.TrimPrefix(found, module)
		known := slices.Contains(layers, found) || slices.Contains(forTests, name) || strings.HasPrefix(name, "/examples/") || strings.HasPrefix(name, "/kafka/internal/")
		require.True(t, known, "%s has no place in the import order", found)
	}
}

func TestRootLinksOnlyTheCoreDependencies(t *testing.T) {
	linked := list(t, `{{.ImportPath}} {{with .Module}}{{.Path}}{{end}}`, "-deps", ".")
	require.NotContains(t, linked, "net")
	require.NotContains(t, linked, "testing")
	require.NotContains(t, linked, module+"/internal/cluster/faults")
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

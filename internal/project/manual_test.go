package project

import (
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	goBlock  = regexp.MustCompile("(?s)```go\n(.*?)```")
	link     = regexp.MustCompile(`\]\(([^)#:]+)[^):]*\)`)
	testName = regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)`")
)

// surroundings is what a snippet may take for granted.
const surroundings = `package manual
import (
	"context"; "errors"; "expvar"; "fmt"; "log/slog"; "net"; "testing"; "testing/synctest"; "time"
	"github.com/twmb/franz-go/pkg/kgo"
	"` + module + `"; "` + module + `/kafka"; "` + module + `/kafkaserver"; "` + module + `/partition"; "` + module + `/partlogtest"
)
var (
	ctx      context.Context
	dir      string
	err      error
	c        *partlog.Cluster
	orders   *partlog.Topic
	consumer *partlog.Consumer
	client   *kafka.Client
	bill     partlog.Handler
	deliver  partlog.Handler
	g        partlog.GroupConfig
	invoiceFor func(partlog.Record) partlog.Record
	dueTime  func(partlog.Record) time.Time
	store    func([]partlog.Record)
)
`

func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(text)
	}
	return texts
}

func TestManualsCodeCompiles(t *testing.T) {
	exports := list(t, "{{.ImportPath}} {{.Export}}", "-export", "-deps", "./kafka", "./partlogtest", "expvar", "log", "testing/synctest")
	files := token.NewFileSet()
	compiled := importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) {
		if len(exports[path]) == 0 {
			return nil, fs.ErrNotExist
		}
		return os.Open(exports[path][0])
	})
	blocks := 0
	for page, text := range pages(t) {
		for _, match := range goBlock.FindAllStringSubmatch(text, -1) {
			source, whole := match[1], strings.HasPrefix(match[1], "package ")
			if strings.HasPrefix(source, "func ") {
				source = surroundings + source
			} else if !whole {
				source = surroundings + "func snippet() error {\n" + source + "\nreturn nil\n}"
			}
			file, err := parser.ParseFile(files, page, source, 0)
			require.NoError(t, err)
			config := types.Config{Importer: compiled, Error: func(err error) {
				if fault, _ := errors.AsType[types.Error](err); whole || !fault.Soft { // a snippet may leave names unused
					t.Errorf("%v, in:\n%s", err, match[1])
				}
			}}
			_, _ = config.Check("manual", files, []*ast.File{file}, nil) // each error has been reported
			blocks++
		}
	}
	require.Positive(t, blocks)
}

func TestManualsLinksAndTestsExist(t *testing.T) {
	var tests strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, "_test.go") {
			var source []byte
			source, err = os.ReadFile(path)
			tests.Write(source)
		}
		return err
	}))
	for page, text := range pages(t) {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), match[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		for _, match := range testName.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+match[1]+"(") {
				t.Errorf("%s names %s, which does not exist", page, match[1])
			}
		}
	}
}

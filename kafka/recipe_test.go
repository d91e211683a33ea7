//go:build linux || realkafka

package kafka

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/partlog/partlog"
)

// adopt runs the very script that docs/kafka.md gives for handing an export to a stopped broker.
func adopt(t *testing.T, export, logDir string) (output string, err error) {
	page, err := os.ReadFile("../docs/kafka.md")
	require.NoError(t, err)
	script := regexp.MustCompile("(?s)```sh\n([^`]*partition.metadata[^`]*)```").FindSubmatch(page)
	require.NotNil(t, script)
	shell := exec.CommandContext(t.Context(), "sh", "-c", string(script[1]))
	shell.Dir, shell.Env = t.TempDir(), append(os.Environ(), "OUT="+export, "LOG_DIR="+logDir)
	said, err := shell.CombinedOutput()
	return string(said), err
}

// exportAndBroker returns an export of two partitions, and the folder of a broker that holds the first.
func exportAndBroker(t *testing.T) (export, logDir string) {
	local := outbox(t, "t", 2).Cluster
	produce(t, local, "t", numbered(0, 4)...)
	export, logDir = t.TempDir(), brokerFolder(t, "t-0")
	require.NoError(t, Export(t.Context(), ensure(t, local, "t", partlog.TopicConfig{}), export))
	for _, name := range []string{"t-0/partition.metadata", "t-0/leader-epoch-checkpoint", ".kafka_cleanshutdown"} {
		require.NoError(t, os.WriteFile(filepath.Join(logDir, name), nil, 0o600))
	}
	return export, logDir
}

func TestTheRecipeGivesTheFilesToTheBrokersUser(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can make another user's folder")
	}
	const brokersUser = 4321
	export, logDir := exportAndBroker(t)
	require.NoError(t, os.Chown(filepath.Join(logDir, "t-0"), brokersUser, brokersUser))
	said, err := adopt(t, export, logDir)
	require.NoError(t, err, said)
	for name := range tree(t, filepath.Join(export, "t-0")) {
		info, err := os.Stat(filepath.Join(logDir, "t-0", name))
		require.NoError(t, err)
		require.EqualValues(t, brokersUser, info.Sys().(*syscall.Stat_t).Uid, name)
	}
}

func TestTheRecipeTouchesOnlyPartitionsThatTheBrokerHolds(t *testing.T) {
	export, logDir := exportAndBroker(t)
	writeSegment(t, filepath.Join(logDir, "t-1"), 0, batchAt(t, 0, numbered(0, 1)...)) // no broker made this one
	want, other := tree(t, filepath.Join(export, "t-0")), tree(t, filepath.Join(logDir, "t-1"))
	said, err := adopt(t, export, logDir)
	require.NoError(t, err, said)
	require.Contains(t, said, "t-1")
	want["partition.metadata"] = ""
	require.Equal(t, want, tree(t, filepath.Join(logDir, "t-0")))
	require.Equal(t, other, tree(t, filepath.Join(logDir, "t-1")))
	require.NoFileExists(t, filepath.Join(logDir, ".kafka_cleanshutdown"))
}

func TestTheRecipeRefusesAnUnfinishedExport(t *testing.T) {
	export, logDir := exportAndBroker(t)
	require.NoError(t, os.Mkdir(filepath.Join(export, unfinished), 0o700))
	before := tree(t, logDir)
	_, err := adopt(t, export, logDir)
	require.Error(t, err)
	require.Equal(t, before, tree(t, logDir))
}

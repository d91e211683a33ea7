// Partlog inspects, fills and mends a partlog cluster's folder, and reads Kafka's files too.
//
//	partlog topics DIR
//	partlog read DIR TOPIC --follow
//	partlog --help
//
// docs/cli.md has every command and format.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"reflect"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/partlog/partlog"
)

type commands struct {
	JSON    bool             `help:"Write JSON Lines. With produce, read them too."`
	Version kong.VersionFlag `help:"Print the version."`

	Topics   topicsCommand   `cmd:"" group:"read" help:"List the topics."`
	Describe describeCommand `cmd:"" group:"read" help:"Show a topic's settings, leaders, in-sync replicas, watermarks and sizes."`
	Groups   groupsCommand   `cmd:"" group:"read" help:"List the groups' commits and lag."`
	Read     readCommand     `cmd:"" group:"read" help:"Print a topic's values, one a line."`
	Verify   verifyCommand   `cmd:"" group:"read" help:"Check every checksum and index, and that replicas agree."`
	Dump     dumpCommand     `cmd:"" group:"read" help:"Print the batches and records of a partition folder or a segment, partlog's or Kafka's."`
	Backup   backupCommand   `cmd:"" group:"read" help:"Copy the cluster into a new or empty folder."`
	Export   exportCommand   `cmd:"" group:"read" help:"Write a topic as partition folders that a Kafka broker adopts."`

	Produce produceCommand `cmd:"" group:"write" help:"Write each line as a record. Creates the cluster and the topic if they are missing."`
	Seek    seekCommand    `cmd:"" group:"write" help:"Move a group's commits in a topic."`
	Alter   alterCommand   `cmd:"" group:"write" help:"Change a topic's retention or other settings."`
	Delete  deleteCommand  `cmd:"" group:"write" help:"Delete a topic, or with --group a group."`
	Repair  repairCommand  `cmd:"" group:"write" help:"Mend what verify finds, and list the offsets that could not be saved."`
	Import  importCommand  `cmd:"" group:"write" help:"Create a topic from a stopped Kafka broker's partition folders."`
	Serve   serveCommand   `cmd:"" group:"write" help:"Let Kafka's clients attach. Creates the cluster if it is missing. With --read-only it works beside the application."`
}

const (
	exitFailure = 1
	exitUsage   = 2
)

// streams are the process's standard files, and which of them are terminals.
type streams struct {
	in                                   io.Reader
	out, err                             io.Writer
	inTerminal, outTerminal, errTerminal bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	terminal := func(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
	os.Exit(run(ctx, os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr, terminal(os.Stdin), terminal(os.Stdout), terminal(os.Stderr)}))
}

func run(ctx context.Context, args []string, std streams) (exit int) {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	var all commands
	helped := false
	parser, err := kong.New(&all,
		kong.Name("partlog"),
		kong.Description("Inspect, fill and mend a partlog cluster's folder."),
		kong.ExplicitGroups([]kong.Group{
			{Key: "read", Title: "These change nothing in DIR, and work beside the running application:"},
			{Key: "write", Title: "These need the application to be stopped:"},
		}),
		kong.HelpOptions{Compact: true},
		kong.Vars{"place": placeHelp, "version": version()},
		kong.KindMapper(reflect.String, kong.MapperFunc(exactString)),
		kong.KindMapper(reflect.Int, kong.MapperFunc(decimal)),
		kong.KindMapper(reflect.Int64, kong.MapperFunc(decimal)),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Writers(std.out, std.err),
		kong.Exit(func(int) { helped = true }),
	)
	if err != nil {
		return fail(std, exitFailure, err)
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		return fail(std, exitUsage, fmt.Errorf("%w (see partlog --help)", err))
	}
	c := &console{streams: std, json: all.JSON, out: bufio.NewWriterSize(std.out, 64<<10)}
	if err := cmp.Or(command.Run(c), c.out.Flush()); err != nil {
		if hint := throughListener(command.Selected().Name); hint != "" && errors.Is(err, partlog.ErrLocked) {
			err = fmt.Errorf("%w. Or, if it has a Kafka listener, use that: %s", err, hint)
		}
		if cause := context.Cause(ctx); cause != nil { // which names the signal
			err = errors.New(strings.ReplaceAll(err.Error(), context.Canceled.Error(), cause.Error()))
		}
		return fail(std, exitFailure, err)
	}
	return 0
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return "partlog " + build.Main.Version
	}
	return "partlog (devel)"
}

func fail(std streams, exit int, err error) int {
	fmt.Fprintln(std.err, "partlog:", printable(err.Error()))
	return exit
}

// exactString keeps a file name that is not UTF-8, whose bytes kong's own mapper would replace.
func exactString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err == nil {
		target.SetString(token.String())
	}
	return err
}

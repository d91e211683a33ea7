package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/partlog/partlog"
)

// clusterArg and topicArgs begin most commands.
type clusterArg struct {
	Dir string `arg:"" help:"The cluster's folder."`
}

type topicArgs struct {
	clusterArg
	Topic string `arg:"" help:"The topic's name."`
}

type access int

const (
	reading access = iota
	writing
	mending // writing, where damage is no news
	serving // reading, with the listener's warnings
)

// use runs work on a cluster that must exist.
func (a clusterArg) use(c *console, mode access, work func(*partlog.Cluster) error) error {
	if err := a.findCluster(); err != nil {
		return err
	}
	return a.open(c, mode, work)
}

func (a clusterArg) open(c *console, mode access, work func(*partlog.Cluster) error) error {
	options := partlog.Options{ReadOnly: mode == reading || mode == serving}
	if !options.ReadOnly {
		if err := checkOwner(a.Dir, os.Geteuid()); err != nil {
			return err
		}
	}
	if mode == writing || mode == serving { // only the log tells of a tail that was cut, or of an import that stopped at an open transaction
		options.Logger = slog.New(slog.NewTextHandler(c.err, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	stop := c.showProgress("opening", nil)
	cluster, err := partlog.Open(a.Dir, options)
	stop()
	if errors.Is(err, partlog.ErrLocked) {
		return fmt.Errorf("%w; this command writes, so stop the application first", err)
	}
	if err != nil {
		return err
	}
	err = work(cluster)
	if closeErr := cluster.Close(); err == nil {
		err = closeErr
	}
	return err
}

func (a topicArgs) useTopic(c *console, mode access, work func(*partlog.Cluster, *partlog.Topic) error) error {
	return a.use(c, mode, func(cluster *partlog.Cluster) error {
		topic, err := cluster.Topic(a.Topic)
		if err != nil {
			return err
		}
		return work(cluster, topic)
	})
}

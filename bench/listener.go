package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/partlog/partlog/internal/realkafka"
)

const wirePartitions = 4

var (
	apacheKafka = contender{name: "kafka", role: peer}
	fakeKafka   = contender{name: "kfake", role: peer}

	cpuPerMillion = unit{"CPU ms/M", true}
)

// listenerWorkloads drive a broker with franz-go. Those beside Apache Kafka need its jars.
func listenerWorkloads(records int) []workload {
	kafka, ahead := []contender{apacheKafka, underTest}, func(factor float64) []target { return []target{{factor, apacheKafka.name}} }
	return []workload{
		{"N1", "franz-go produces through the listener, no sync", thousandsASecond, 100, config{}, wireLoad{records: records}.prepare, kafka, ahead(1.2)},
		{"N1g", "franz-go consumes that in a group", thousandsASecond, 100, config{}, wireLoad{records: records, consume: true}.prepare, kafka, ahead(1.2)},
		{"N1c", "the broker's CPU time for N1 and N1g", cpuPerMillion, 100, config{}, wireLoad{records: records, consume: true, cpu: true}.prepare, kafka, ahead(2)},
		{"N1s", "N1, synced", thousandsASecond, 100, config{sync: true}, wireLoad{records: records}.prepare, []contender{fakeKafka, underTest}, []target{{1, fakeKafka.name}}},
		{"N2", "from nothing to franz-go's first acknowledged record", milliseconds, 100, config{sync: true}, prepareFirstRecord, kafka, ahead(100)},
	}
}

// A wireBroker speaks Kafka's protocol on loopback. All but kfake are processes of their own.
type wireBroker struct {
	addr string
	pid  int
	stop func() error
}

// launcher returns how to start a contender's broker in an empty folder.
func launcher(c contender, cfg config) (func(dir string) (wireBroker, error), error) {
	switch c.name {
	case apacheKafka.name:
		return startKafka, nil
	case fakeKafka.name:
		return startKfake, nil
	}
	command := filepath.Join(cfg.dir, "partlog")
	build := exec.Command("go", "build", "-o", command, "./cmd/partlog")
	build.Dir = ".."
	if said, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the command: %w\n%s", err, said)
	}
	return func(dir string) (wireBroker, error) { return startServe(command, dir) }, nil
}

func startKafka(dir string) (wireBroker, error) {
	b, err := realkafka.Run(dir, "", []string{"-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"}) // as Kafka's own script has them
	if err != nil {
		return wireBroker{}, err
	}
	return wireBroker{b.Address, b.Process.Pid, func() error { b.Stop(os.Kill); return nil }}, nil
}

func startKfake(dir string) (wireBroker, error) {
	c, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.DataDir(dir), kfake.SyncWrites())
	if err != nil {
		return wireBroker{}, err
	}
	return wireBroker{addr: c.ListenAddrs()[0], stop: func() error { c.Close(); return nil }}, nil
}

func startServe(command, dir string) (wireBroker, error) {
	serve := exec.Command(command, "serve", dir, "--listen=127.0.0.1:0")
	serve.Stderr = os.Stderr
	realkafka.DieWithParent(serve)
	out, err := serve.StdoutPipe()
	if err == nil {
		err = serve.Start()
	}
	if err != nil {
		return wireBroker{}, err
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err != nil {
		return wireBroker{}, errors.Join(err, serve.Wait())
	}
	stop := func() error { return errors.Join(serve.Process.Signal(os.Interrupt), serve.Wait()) }
	return wireBroker{strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), serve.Process.Pid, stop}, nil
}

// cpuTime reads Linux's count for the broker's process, which is in hundredths of a second.
func (b wireBroker) cpuTime() (time.Duration, error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", b.pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(stat), ") ")
	var user, system int64
	_, err = fmt.Sscan(strings.Join(strings.Fields(rest)[11:13], " "), &user, &system)
	return time.Duration(user+system) * 10 * time.Millisecond, err
}

func (b wireBroker) peakBytes() (int, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	return kib << 10, err
}

// producerOf keeps asking for a new topic, which Kafka shows only some time after it has made it.
func producerOf(b wireBroker, topic string, more ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(more, kgo.SeedBrokers(b.addr), kgo.DefaultProduceTopic(topic), kgo.MetadataMinAge(10*time.Millisecond), kgo.UnknownTopicRetries(-1))...)
}

// A wireLoad writes its records to a new topic each round, with franz-go's defaults but uncompressed.
type wireLoad struct {
	records      int
	consume, cpu bool // what is measured; by default, the producing
}

func (w wireLoad) prepare(c contender, cfg config, data dataset) (trial, error) {
	launch, err := launcher(c, cfg)
	if err != nil {
		return trial{}, err
	}
	dir, err := os.MkdirTemp(cfg.dir, "")
	if err != nil {
		return trial{}, err
	}
	b, err := launch(dir)
	if err != nil {
		return trial{}, err
	}
	var settings map[string]*string
	if c.role == subject && !cfg.sync {
		settings = map[string]*string{"flush.messages": new("9223372036854775807")} // SyncNever, which is Kafka's default
	}
	topics := 0
	round := func() (float64, error) {
		topics++
		return w.round(b, fmt.Sprint("topic", topics), settings, data)
	}
	if _, err := round(); err != nil { // so that Java has compiled its hot paths
		return trial{}, errors.Join(err, b.stop())
	}
	return trial{round: round, close: b.stop}, nil
}

func (w wireLoad) round(b wireBroker, topic string, settings map[string]*string, data dataset) (_ float64, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	client, err := producerOf(b, topic, kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if _, err := admin.CreateTopic(ctx, wirePartitions, 1, settings, topic); err != nil {
		return 0, err
	}
	if err := client.ProduceSync(ctx, kgo.StringRecord("the topic is ready")).FirstErr(); err != nil {
		return 0, err
	}
	var before time.Duration
	if w.cpu {
		if before, err = b.cpuTime(); err != nil {
			return 0, err
		}
	}
	elapsed, err := w.produce(ctx, client, data)
	if err == nil && w.consume {
		elapsed, err = w.consumeAll(ctx, b, topic)
	}
	figure := float64(w.records) / elapsed.Seconds() / 1e3
	if err == nil && w.cpu {
		elapsed, err = b.cpuTime()
		figure = (elapsed - before).Seconds() * 1e3 / (float64(w.records) / 1e6)
	}
	_, deleteErr := admin.DeleteTopic(ctx, topic)
	return figure, errors.Join(err, deleteErr)
}

func (w wireLoad) produce(ctx context.Context, client *kgo.Client, data dataset) (time.Duration, error) {
	var failure atomic.Pointer[error]
	done := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	start := time.Now()
	for n := range w.records {
		client.Produce(ctx, kgo.SliceRecord(data.value(n)), done)
	}
	err := client.Flush(ctx)
	if failed := failure.Load(); failed != nil {
		err = *failed
	}
	return time.Since(start), err
}

// consumeAll times a new group from joining until its commit is stored.
func (w wireLoad) consumeAll(ctx context.Context, b wireBroker, topic string) (time.Duration, error) {
	start := time.Now()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic))
	if err != nil {
		return 0, err
	}
	defer client.Close()
	read := 0
	for read <= w.records {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return 0, err
		}
		read += fetches.NumRecords()
	}
	if read != w.records+1 {
		return 0, fmt.Errorf("read %d records, not %d", read, w.records+1)
	}
	err = client.CommitUncommittedOffsets(ctx)
	return time.Since(start), err
}

// prepareFirstRecord also fails if partlog's process has grown to 40 MiB.
func prepareFirstRecord(c contender, cfg config, _ dataset) (trial, error) {
	launch, err := launcher(c, cfg)
	return trial{round: func() (_ float64, err error) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
		defer cancel()
		dir, err := os.MkdirTemp(cfg.dir, "")
		if err != nil {
			return 0, err
		}
		start := time.Now()
		b, err := launch(dir)
		if err != nil {
			return 0, err
		}
		defer func() { err = errors.Join(err, b.stop()) }()
		client, err := producerOf(b, topicName, kgo.AllowAutoTopicCreation())
		if err != nil {
			return 0, err
		}
		defer client.Close()
		err = client.ProduceSync(ctx, kgo.StringRecord("first")).FirstErr()
		elapsed := time.Since(start)
		if err == nil && c.role == subject {
			var peak int
			if peak, err = b.peakBytes(); peak >= 40<<20 {
				err = fmt.Errorf("the process has taken %d MiB", peak>>20)
			}
		}
		return elapsed.Seconds() * 1e3, err
	}}, err
}

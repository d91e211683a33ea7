package apis

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/partlog/partlog/internal/cluster/txnstate"
	"github.com/partlog/partlog/internal/storage/producers"
	"github.com/partlog/partlog/log"
	"github.com/partlog/partlog/record"
	"github.com/partlog/partlog/replica"
)

const maxMessageBytes = 1000

// A translation gives Kafka's error for one of ours.
type translation struct {
	ours   error
	kafkas *kerr.Error
}

func translate(err error, otherwise *kerr.Error, table ...translation) int16 {
	if err == nil {
		return 0
	}
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		return own.Code
	}
	for _, t := range table {
		if errors.Is(err, t.ours) {
			return t.kafkas.Code
		}
	}
	return otherwise.Code
}

// writeCode is for a change of a topic or its records. What is left is a disk's error, which clients retry.
func writeCode(err error) int16 {
	return translate(err, kerr.KafkaStorageError,
		translation{log.ErrUnknownOutcome, kerr.RequestTimedOut},
		translation{producers.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
		translation{producers.ErrStaleEpoch, kerr.InvalidProducerEpoch},
		translation{txnstate.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
		translation{txnstate.ErrInvalidState, kerr.InvalidTxnState},
		translation{txnstate.ErrConcurrent, kerr.NotEnoughReplicas}, // as on Kafka: old clients retry this one
		translation{log.ErrNotFound, kerr.UnknownTopicOrPartition},
		translation{log.ErrOutOfRange, kerr.OffsetOutOfRange},
		translation{replica.ErrNotEnoughReplicas, kerr.NotEnoughReplicas},
		translation{record.ErrTooLarge, kerr.MessageTooLarge},
		translation{record.ErrInvalid, kerr.InvalidRecord},
		translation{record.ErrClosed, kerr.NotLeaderForPartition},
		translation{log.ErrFenced, kerr.NotLeaderForPartition},
		translation{context.DeadlineExceeded, kerr.RequestTimedOut})
}

func readCode(err error) int16 {
	return translate(err, kerr.NotLeaderForPartition,
		translation{log.ErrNotFound, kerr.UnknownTopicOrPartition},
		translation{log.ErrOutOfRange, kerr.OffsetOutOfRange},
		translation{record.ErrCorrupt, kerr.CorruptMessage})
}

// coordinatorCode is for groups and transactions, whose other errors are safe to retry.
func coordinatorCode(err error) int16 {
	return translate(err, kerr.CoordinatorNotAvailable,
		translation{txnstate.ErrFenced, kerr.InvalidProducerEpoch},
		translation{producers.ErrStaleEpoch, kerr.InvalidProducerEpoch},
		translation{txnstate.ErrUnknownProducer, kerr.InvalidProducerIDMapping},
		translation{txnstate.ErrInvalidState, kerr.InvalidTxnState},
		translation{txnstate.ErrConcurrent, kerr.ConcurrentTransactions},
		translation{txnstate.ErrInvalidTimeout, kerr.InvalidTransactionTimeout},
		translation{errors.ErrUnsupported, kerr.UnsupportedForMessageFormat},
		translation{record.ErrInvalid, kerr.InvalidRequest})
}

// message leaves out the stock words of Kafka's error, where there are more telling ones.
func message(err error) *string {
	if err == nil {
		return nil
	}
	said := err.Error()
	if own, ok := errors.AsType[*kerr.Error](err); ok {
		said = strings.TrimPrefix(said, own.Error()+": ")
	}
	return new(strings.ToValidUTF8(said[:min(len(said), maxMessageBytes)], "?"))
}

package record

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// zstdWindow bounds the memory of an encoder, and of whoever streams its frames.
const zstdWindow = 1 << 20

// compressor is one goroutine's state for every codec, each made when first needed.
type compressor struct {
	gzip *gzip.Writer
	lz4  *lz4.Writer
	zstd *zstd.Encoder
	out  bytes.Buffer
}

func (w *compressor) compress(c Codec, dst, src []byte) (out []byte, err error) {
	switch c {
	case Gzip:
		out, err = w.appendGzip(dst, src)
	case Snappy:
		out = appendXerial(dst, src)
	case LZ4:
		out, err = w.appendLZ4(dst, src)
	case Zstd:
		out, err = w.appendZstd(dst, src)
	default:
		return nil, unknownCodec(c.String())
	}
	if err != nil {
		return nil, fmt.Errorf("compress with %v: %w", c, err)
	}
	return out, nil
}

func (w *compressor) appendGzip(dst, src []byte) ([]byte, error) {
	if w.gzip == nil {
		w.gzip = gzip.NewWriter(nil)
	}
	w.gzip.Reset(&w.out)
	return w.appendStream(w.gzip, dst, src)
}

// appendLZ4 writes the frame that Java does: independent blocks of 64 KiB, and no
// checksum beside the batch's own.
func (w *compressor) appendLZ4(dst, src []byte) ([]byte, error) {
	if w.lz4 == nil {
		frame := lz4.NewWriter(nil)
		if err := frame.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false)); err != nil {
			return nil, err
		}
		w.lz4 = frame
	}
	w.lz4.Reset(&w.out)
	return w.appendStream(w.lz4, dst, src)
}

func (w *compressor) appendZstd(dst, src []byte) ([]byte, error) {
	if w.zstd == nil {
		encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithWindowSize(zstdWindow))
		if err != nil {
			return nil, err
		}
		w.zstd = encoder
	}
	return w.zstd.EncodeAll(src, dst), nil
}

// appendStream runs src through a stream that writes to w.out.
func (w *compressor) appendStream(stream io.WriteCloser, dst, src []byte) ([]byte, error) {
	w.out = *bytes.NewBuffer(dst)
	_, err := stream.Write(src)
	if err == nil {
		err = stream.Close()
	}
	dst, w.out = w.out.Bytes(), bytes.Buffer{}
	return dst, err
}

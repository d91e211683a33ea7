package sim

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/partlog/partlog"
	"github.com/partlog/partlog/internal/storage/logdir"
	"github.com/partlog/partlog/vfs"
)

// A harm is what a fault did to one file, or to one replica's folder. It excuses an ErrCorrupt that names that path,
// from a call that began before it was mended. Nothing else excuses an ErrCorrupt.
type harm struct {
	path   string
	mended tick
	// For a file: a write to lastWritten, or its replacement, mends it once awaitsSync has been synced.
	lastWritten, awaitsSync string
}

// harmReplica lasts until mend is called. It covers the whole folder, since a damaged replica is emptied and rebuilt.
func (m *model) harmReplica(dir string) (mend func()) {
	h := &harm{path: dir, mended: ongoing}
	m.locked(func() { m.harms = append(m.harms, h) })
	return func() { m.locked(func() { h.mended = m.now() }) }
}

// harmFile lasts until the disk sees the file durably rewritten or removed. A log file gets no such excuse.
func (m *model) harmFile(path string) {
	h := &harm{path: path, mended: ongoing, lastWritten: path}
	if files := segmentSideFiles(path); files != nil {
		h.lastWritten = files[len(files)-1]
	} else if strings.Contains(filepath.Base(path), logdir.Log) {
		return
	}
	m.locked(func() {
		m.harms = slices.DeleteFunc(m.harms, func(old *harm) bool { return old.path == path })
		m.harms = append(m.harms, h)
	})
}

// segmentSideFiles gives a segment's indexes and seal in the order of their writing, or nil if path is none of them.
func segmentSideFiles(path string) []string {
	name, ok := logdir.Parse(filepath.Base(path))
	var files []string
	for _, ending := range []string{logdir.Index, logdir.TimeIndex, logdir.Seal} {
		files = append(files, name.With(ending).In(filepath.Dir(path)))
	}
	if !ok || !slices.Contains(files, path) {
		return nil
	}
	return files
}

// refused takes a call that the disk fails, or may have no room for. If its broker has ever lost power, it may be
// part of rebuilding a segment's side files, which then stay as the power cut left them.
func (m *model) refused(call vfs.Call) {
	var lostPower bool
	m.locked(func() {
		for broker, at := range m.cuts {
			lostPower = lostPower || at > 0 && within(call.Path, brokerDir(broker))
		}
	})
	if lostPower {
		for _, path := range segmentSideFiles(call.Path) {
			m.harmFile(path)
		}
	}
}

// admitted takes a call that the disk lets through, and ends the harms that it mends.
func (m *model) admitted(call vfs.Call) {
	m.Lock()
	defer m.Unlock()
	for _, h := range m.harms {
		switch {
		case h.mended != ongoing:
		case call.Op == vfs.OpWrite && call.Path == h.lastWritten:
			h.awaitsSync = call.Path
		case call.Op == vfs.OpRemove && call.Path == h.lastWritten, call.Op == vfs.OpRename && call.To == h.lastWritten:
			h.awaitsSync = filepath.Dir(h.lastWritten)
		case (call.Op == vfs.OpSync || call.Op == vfs.OpSyncDir) && call.Path == h.awaitsSync:
			h.mended = m.now()
		case call.Op == vfs.OpRename && call.Path == h.path && strings.HasPrefix(filepath.Base(call.To), "stray."):
			m.setAside = append(m.setAside, call.To)
		}
	}
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

var clusterPath = regexp.MustCompile(clusterDir + `/[\w./-]*\w`)

// namesHarm reports whether text has the path of something that was still harmed when a call began.
func (m *model) namesHarm(text string, asked tick) bool {
	m.Lock()
	defer m.Unlock()
	return slices.ContainsFunc(clusterPath.FindAllString(text, -1), func(path string) bool {
		return slices.ContainsFunc(m.harms, func(h *harm) bool { return h.mended > asked && within(path, h.path) })
	})
}

// withoutKnownDamage is for calls that read a replica's files themselves, and so may meet its damage. Of several
// joined errors it drops only those that a harm excuses.
func (m *model) withoutKnownDamage(err error, asked tick) error {
	if !errors.Is(err, partlog.ErrCorrupt) {
		return err
	}
	rest := slices.DeleteFunc(strings.Split(err.Error(), "\n"), func(line string) bool {
		return strings.Contains(line, partlog.ErrCorrupt.Error()) && m.namesHarm(line, asked)
	})
	if len(rest) == 0 {
		return nil
	}
	return errors.New(strings.Join(rest, "\n"))
}

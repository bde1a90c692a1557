package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// absent is the exit code of a script whose file is not there.
const absent = 44

var (
	mustExist = fmt.Sprintf(`test -e "$1" || exit %d; `, absent)
	// The last line shows that the listing is whole. A file that goes meanwhile is no error.
	listScript = mustExist + `find "$1" -maxdepth "$2" -exec stat -L -c '%f %s %Y %n' {} + 2>/dev/null; echo end`
	// A failure to read must not pass for the end of the file.
	readScript = mustExist + `set -o pipefail; tail -c "+$2" "$1" | gzip -1`
	partScript = mustExist + `tail -c "+$2" "$1" | head -c "$3" | gzip -1`
)

func asPathError(op, address string, err error) error {
	if failure, ok := errors.AsType[*scriptError](err); ok && failure.code == absent {
		err = fs.ErrNotExist
	}
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: address, Err: err}
}

// helperFor gives a helper that has a path of a node. If none has, one is started that mounts the first of folders that exists.
func (c *Cluster) helperFor(ctx context.Context, node, file string, folders ...string) (h *helper, _ error) {
	a, err := c.load()
	if err != nil {
		return nil, err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if i := slices.IndexFunc(c.helpers, func(h *helper) bool { return h.has(node, file) }); i >= 0 {
		return c.helpers[i], nil
	}
	if len(c.helpers) == 0 {
		if err := a.checkPermissions(ctx, c.options.Namespace, helperPermissions...); err != nil {
			return nil, err
		}
	}
	if _, err := a.readyNode(ctx, node); err != nil {
		return nil, err
	}
	err = fs.ErrNotExist
	for _, folder := range folders {
		if errors.Is(err, fs.ErrNotExist) && folder != "/" {
			h, err = c.startHelper(ctx, a, node, []string{folder})
		}
	}
	return h, err
}

// list gives what is at a path, and under it down to a depth.
func (h *helper) list(ctx context.Context, file string, depth int) (entries []place.Entry, _ error) {
	var output bytes.Buffer
	if err := h.persist(ctx, func() (bool, error) {
		output.Reset()
		err := h.exec(ctx, nil, &output, listScript, mountRoot+file, strconv.Itoa(depth))
		if err == nil && !bytes.HasSuffix(output.Bytes(), []byte("end\n")) {
			err = io.ErrUnexpectedEOF
		}
		return false, err
	}); err != nil {
		return nil, err
	}
	for lines := bufio.NewScanner(&output); lines.Scan(); {
		const kind, folder = 0xf000, 0x4000
		numbers, name, _ := strings.Cut(lines.Text(), " "+mountRoot)
		var mode, size, modified int64
		if _, err := fmt.Sscanf(numbers, "%x %d %d", &mode, &size, &modified); err == nil {
			entries = append(entries, place.Entry{Path: place.OnNode(h.node, name), Size: size, Modified: time.Unix(modified, 0), Folder: mode&kind == folder})
		}
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w: its find and stat are not busybox's", ErrImage)
	}
	return entries, nil
}

// deepest reaches a member's WAL from the top of a distribution's folder.
const deepest = 8

// Stat implements [place.Nodes].
func (c *Cluster) Stat(ctx context.Context, node, file string) (place.Entry, error) {
	h, err := c.helperFor(ctx, node, file, file, path.Dir(file))
	var entries []place.Entry
	if err == nil {
		entries, err = h.list(ctx, file, 0)
	}
	if err != nil {
		return place.Entry{}, asPathError("open", place.OnNode(node, file), err)
	}
	return entries[0], nil
}

// List implements [place.Nodes].
func (c *Cluster) List(ctx context.Context, node, folder string) (entries []place.Entry, _ error) {
	h, err := c.helperFor(ctx, node, folder, folder)
	if err == nil {
		entries, err = h.list(ctx, folder, deepest)
	}
	if err = asPathError("list", place.OnNode(node, folder), err); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	entries = slices.DeleteFunc(entries, func(e place.Entry) bool { return e.Folder })
	slices.SortFunc(entries, func(a, b place.Entry) int { return strings.Compare(a.Path, b.Path) })
	return entries, err
}

// Open implements [place.Nodes].
func (c *Cluster) Open(ctx context.Context, node, file string, offset, end int64) (io.ReadCloser, error) {
	address := place.OnNode(node, file)
	h, err := c.helperFor(ctx, node, file, path.Dir(file))
	if err != nil {
		return nil, asPathError("open", address, err)
	}
	reader, writer := io.Pipe()
	go func() {
		_ = writer.CloseWithError(asPathError("read", address, h.persist(ctx, func() (bool, error) {
			copied, err := h.copyFile(ctx, writer, file, offset, end)
			offset += copied
			if errors.Is(err, io.ErrClosedPipe) {
				err = nil // nobody wants the rest
			}
			return copied > 0, err
		})))
	}()
	return reader, nil
}

// copyFile has the node compress what it sends.
func (h *helper) copyFile(ctx context.Context, to io.Writer, file string, offset, end int64) (copied int64, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	script := readScript
	if end > 0 {
		script = partScript
	}
	packed, packing := io.Pipe()
	defer func() { _ = packed.Close() }()
	go func() {
		_ = packing.CloseWithError(h.exec(ctx, nil, packing, script, mountRoot+file, fmt.Sprint(offset+1), fmt.Sprint(end-offset)))
	}()
	content, err := gzip.NewReader(packed)
	if errors.Is(err, io.EOF) {
		return 0, io.ErrUnexpectedEOF
	} else if err != nil {
		return 0, err
	}
	// The hidden WriteTo would not read on to the script's own error.
	return io.Copy(to, struct{ io.Reader }{content})
}

package unpack

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zip"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// contents collects what an archive's files turn out to be. Their names never become paths on disk.
type contents struct {
	u         *unpacker
	at        layer
	databases []*Database
	// logs are the copies of SQLite's write-ahead logs, by their names in the archive.
	logs map[string]string
	// obstacle is the error of the first file that could not be opened, and might have been the database.
	obstacle error
}

func (u *unpacker) newContents(at layer) *contents {
	return &contents{u: u, at: at, logs: map[string]string{}}
}

// add returns only those errors that make the rest of the archive pointless.
func (c *contents) add(name string, size int64, file io.Reader) error {
	stated := &c.u.stated[c.at.depth]
	if size < 0 || size > c.u.Limit-*stated {
		return tooLarge(c.u.Limit)
	}
	*stated += size
	content := bufio.NewReader(&checkedReader{ctx: c.u.ctx, source: file, read: new(int64), limit: c.u.Limit})
	if head, _ := content.Peek(4); sniff(head) == sqliteLogFormat {
		var err error
		c.logs[name], err = c.u.scratch.named(c.u.ctx, content, size)
		return err
	}
	if _, isWAL := walfile.Sequence(path.Base(name)); isWAL && c.u.wal != nil {
		copied, err := c.u.scratch.unnamed(c.u.ctx, content, size)
		*c.u.wal = append(*c.u.wal, WALFile{Name: name, Path: copied})
		return err
	}
	if _, err := content.Peek(1); errors.Is(err, io.EOF) {
		return nil
	}
	found, err := c.u.fromStream(content, layer{depth: c.at.depth + 1, size: size, inArchive: true})
	switch {
	case err == nil:
		found.Name = path.Join(name, found.Name)
		c.databases = append(c.databases, found)
	// A damaged database is not skipped, or another one in the archive would silently be read in its place.
	case isFatal(err), isDamage(err) && found != nil:
		return fmt.Errorf("%s: %w", name, err)
	case c.obstacle == nil && !errors.Is(err, etcdstore.ErrNotSnapshot) && !errors.Is(err, etcdstore.ErrEmpty):
		c.obstacle = fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (c *contents) choose() (*Database, error) {
	// A member's folder may also hold databases that it has received and not yet applied.
	databases := slices.DeleteFunc(slices.Clone(c.databases), func(d *Database) bool {
		return strings.HasSuffix(d.Name, ".snap.db") &&
			slices.ContainsFunc(c.databases, func(own *Database) bool { return own.Name == path.Join(path.Dir(d.Name), "db") })
	})
	if len(databases) == 0 && c.u.wal != nil && len(*c.u.wal) > 0 {
		return &Database{}, nil
	}
	if len(databases) == 0 {
		return nil, cmp.Or(c.obstacle, fmt.Errorf("%w: it is an archive, but none of its files is a database", etcdstore.ErrNotSnapshot))
	}
	if len(databases) > 1 {
		names := make([]string, len(databases))
		for i, d := range databases {
			names[i] = d.Name
		}
		return nil, several(names)
	}
	found := databases[0]
	if log, ok := c.logs[found.Name+"-wal"]; ok && found.Kine {
		return found, os.Rename(log, found.Path+"-wal")
	}
	return found, nil
}

func several(names []string) error {
	const shown = 5
	if len(names) > shown {
		names = append(names[:shown:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	return fmt.Errorf("%w: %s", ErrSeveral, strings.Join(names, ", "))
}

func (u *unpacker) fromTar(stream io.Reader, at layer) (*Database, error) {
	files, archive := u.newContents(at), tar.NewReader(stream)
	var err error
	for err == nil {
		var header *tar.Header
		if header, err = archive.Next(); err == nil && header.FileInfo().Mode().IsRegular() {
			if err := files.add(path.Clean(header.Name), header.Size, archive); err != nil {
				return nil, err
			}
		}
	}
	if errors.Is(err, io.EOF) {
		// The checksum of a compressed archive follows its end.
		_, err = io.Copy(io.Discard, stream)
	}
	if err = asDamage(err); err != nil && (!u.Damaged || !isDamage(err) || len(files.databases) == 0) {
		return nil, err
	}
	return files.choose()
}

// fromZipStream needs a copy, because a zip's index is at its end.
func (u *unpacker) fromZipStream(stream io.Reader, at layer) (*Database, error) {
	copied, err := u.scratch.unnamed(u.ctx, stream, at.size)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(copied)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return u.fromZip(file, info.Size(), at)
}

func (u *unpacker) fromZip(file io.ReaderAt, size int64, at layer) (*Database, error) {
	archive, err := zip.NewReader(file, size)
	if errors.Is(err, zip.ErrFormat) {
		return nil, fmt.Errorf("%w: the zip has no index at its end", etcdstore.ErrTruncated)
	} else if err != nil {
		return nil, asDamage(err)
	}
	files := u.newContents(at)
	for _, member := range archive.File {
		if !member.Mode().IsRegular() {
			continue
		}
		if encrypted := member.Flags&1 != 0; encrypted {
			return nil, errors.New("the zip has a password: unzip it first")
		}
		content, err := member.Open()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", member.Name, asDamage(err))
		}
		err = files.add(path.Clean(member.Name), member.FileInfo().Size(), content)
		_ = content.Close()
		if err != nil {
			return nil, err
		}
	}
	return files.choose()
}

// Package seal writes files through age, so that a machine which has only a public key cannot read what it has stored.
package seal

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

// Suffix ends the name of a sealed file, where this tool chooses the name.
const Suffix = ".age"

// Recipients are the public keys that files are sealed to. With none, files are written in the clear.
type Recipients []age.Recipient

// Parse takes public keys, and files that list some. Its errors never quote a key, as that may be a private one.
func Parse(keysOrFiles []string) (all Recipients, _ error) {
	for _, given := range keysOrFiles {
		some, err := parseOne(given)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	// Some kinds of key cannot be mixed, which should be known before any work is done.
	if err := all.Write(io.Discard, func(io.Writer) error { return nil }); err != nil {
		return nil, err
	}
	return all, nil
}

func parseOne(given string) (Recipients, error) {
	const private = "AGE-SECRET-KEY-"
	content, err := os.ReadFile(given)
	name := given
	switch {
	case strings.Contains(strings.ToUpper(given), private):
		content = []byte(private)
		name = "the key"
	case err != nil && strings.HasPrefix(given, "age1") && !strings.ContainsAny(given, "./"):
		content = []byte(given)
	case err != nil:
		return nil, fmt.Errorf("it is neither a public key of age, which starts with age1, nor a file of them: %w", err)
	}
	if strings.Contains(string(content), private) {
		return nil, fmt.Errorf("%s is private, and should not be on this machine: give the public key, which `age-keygen -y` prints", name)
	}
	recipients, err := age.ParseRecipients(strings.NewReader(string(content)))
	if err != nil {
		return nil, fmt.Errorf("%s is not a public key of age, or a list of them; SSH keys and plugins are not supported", name)
	}
	return recipients, nil
}

// Fingerprint is the same for the same keys in any order, and empty for none.
func (r Recipients) Fingerprint() string {
	if len(r) == 0 {
		return ""
	}
	var keys []string
	for _, recipient := range r {
		keys = append(keys, fmt.Sprint(recipient))
	}
	slices.Sort(keys)
	sum := sha256.Sum256([]byte(strings.Join(slices.Compact(keys), "\n")))
	return hex.EncodeToString(sum[:8])
}

// Write gives w what fill writes, sealed if there are recipients.
func (r Recipients) Write(w io.Writer, fill func(io.Writer) error) error {
	if len(r) == 0 {
		return fill(w)
	}
	sealing, err := age.Encrypt(w, r...)
	if err != nil {
		return err
	}
	if err := fill(sealing); err != nil {
		return err
	}
	return sealing.Close()
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Create is [durable.Create] for what fill writes, sealed if there are recipients. A sealed file cannot be opened here, so what
// is read back is compared with the bytes that were written.
func (r Recipients) Create(disk durable.FS, path string, fill func(io.Writer) error) error {
	written, read := crc32.New(castagnoli), crc32.New(castagnoli)
	return durable.Create(disk, path, func(w io.Writer) error {
		return r.Write(io.MultiWriter(w, written), fill)
	}, func(temporary string) error {
		file, err := os.Open(temporary)
		if err != nil {
			return err
		}
		_, err = io.Copy(read, file)
		if err == nil && read.Sum32() != written.Sum32() {
			err = fmt.Errorf("%s reads back differently than it was written", path)
		}
		return errors.Join(err, file.Close())
	})
}

package discover

import (
	"strings"
)

// flags are a server's flags by name, each with every value that it was given.
type flags map[string][]string

// parseFlags reads "--name=value" and "--name value", and passes over any other word.
func parseFlags(words []string) flags {
	f := flags{}
	for i, word := range words {
		if !strings.HasPrefix(word, "--") {
			continue
		}
		name, value, joined := strings.Cut(word[2:], "=")
		if !joined && i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
			value = words[i+1]
		}
		// Kubernetes takes an underscore for a dash.
		name = strings.ReplaceAll(name, "_", "-")
		f[name] = append(f[name], value)
	}
	return f
}

// clientFlags are the flags of an API server that reaches etcd in the usual way.
func clientFlags(endpoints, caCert, cert, key, encryptionConfig string) flags {
	return flags{
		"etcd-servers": {endpoints}, "etcd-cafile": {caCert}, "etcd-certfile": {cert}, "etcd-keyfile": {key},
		"encryption-provider-config": {encryptionConfig},
	}
}

// last is the value that counts for a flag that takes one.
func (f flags) last(name string) string {
	if values := f[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// list joins every use of a flag that takes values separated by commas.
func (f flags) list(name string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(f[name], ","), ",", " "))
}

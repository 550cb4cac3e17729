package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"slices"
)

const (
	keyFileVersion = "countersign.reviewer-key.v1"
	keyIterations  = 600_000 // OWASP's figure for PBKDF2 with SHA-256
)

// keyFile holds an Ed25519 seed. With a salt, the seed is sealed by AES-256-GCM under a key made from a passphrase.
type keyFile struct {
	Version    string `json:"schema_version"`
	PublicKey  string `json:"public_key"`
	Seed       []byte `json:"private_key"`
	Salt       []byte `json:"pbkdf2_salt,omitempty"`
	Iterations int    `json:"pbkdf2_iterations,omitempty"`
}

// reviewerKey is a private key that has been opened.
type reviewerKey struct{ private ed25519.PrivateKey }

func (k *reviewerKey) sign(text string) string {
	return base64.StdEncoding.EncodeToString(ed25519.Sign(k.private, []byte(text)))
}

func (k *reviewerKey) public() string {
	return publicKeyPrefix + base64.StdEncoding.EncodeToString(k.private.Public().(ed25519.PublicKey))
}

func signedBy(r reviewer, text, signature string) bool {
	decoded, err := base64.StdEncoding.DecodeString(signature)
	return err == nil && ed25519.Verify(r.key(), []byte(text), decoded)
}

func (f *keyFile) sealer(passphrase string) (cipher.AEAD, error) {
	key, err := pbkdf2.Key(sha256.New, passphrase, f.Salt, f.Iterations, 32)
	if err != nil {
		return nil, err
	}
	block, _ := aes.NewCipher(key) // the length is right
	return cipher.NewGCMWithRandomNonce(block)
}

// defaultKeyPath is outside any project, where an agent's tools are less likely to look.
func defaultKeyPath() string {
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, productName, "reviewer.key")
}

// createKeyFile never replaces a key, since that would lock its owner out.
func createKeyFile(path, passphrase string) (publicKey string, err error) {
	if _, err := os.Lstat(path); err == nil {
		return "", errFile.because("%s exists already", path).
			advising("Choose another --output, or remove that key once no config lists it.")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", fileFault(err)
	}
	_, private, _ := ed25519.GenerateKey(nil)
	file := keyFile{Version: keyFileVersion, PublicKey: (&reviewerKey{private}).public(), Seed: private.Seed()}
	if passphrase != "" {
		file.Salt, file.Iterations = make([]byte, 16), keyIterations
		rand.Read(file.Salt)
		sealer, err := file.sealer(passphrase)
		if err != nil {
			return "", err
		}
		file.Seed = sealer.Seal(nil, nil, file.Seed, nil)
	}
	return file.PublicKey, writeFile(path, indentJSON(file), 0o600)
}

func readKeyFile(path string) (*keyFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errNeedsSignature.because("there is no key at %s", path)
	}
	if info.Mode()&0o077 != 0 && runtime.GOOS != "windows" { // where a mode says nothing
		return nil, errKey.because("others can read %s", path).advising("Run `chmod 600 %s`.", shellWord(path))
	}
	file := new(keyFile)
	document, err := readJSONFile(path)
	isReadable := err == nil && json.Unmarshal(marshal(document), file) == nil
	if !isReadable || file.Version != keyFileVersion || file.Iterations > 20*keyIterations {
		return nil, errKey.because("%s is not a reviewer's key", path)
	}
	return file, nil
}

func (f *keyFile) open(passphrase string) (*reviewerKey, error) {
	seed := f.Seed
	if f.Salt != nil {
		sealer, err := f.sealer(passphrase)
		if err == nil {
			seed, err = sealer.Open(nil, nil, seed, nil)
		}
		if err != nil {
			return nil, errKey.because("the passphrase is wrong")
		}
	}
	if len(seed) != ed25519.SeedSize {
		return nil, errKey.because("the file is damaged")
	}
	return &reviewerKey{ed25519.NewKeyFromSeed(seed)}, nil
}

// reviewerWith names a key's owner. The name is the config's, and never the key file's or the command line's.
func reviewerWith(cfg *config, key *reviewerKey) (string, error) {
	at := slices.IndexFunc(cfg.Reviewers, func(r reviewer) bool { return r.key().Equal(key.private.Public()) })
	if at < 0 {
		return "", errNotReviewer.because("no entry has the key %s", key.public())
	}
	return cfg.Reviewers[at].Name, nil
}

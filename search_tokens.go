package main

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"os"
)

// A page token is an HMAC of its fields, its scope and its purpose, followed by those fields. They may hold
// a key that the model must not see, so they are encrypted, with the HMAC as the counter's first value.

func (at checkpointScope) tokenKeys(purpose string) (sign func([]byte) []byte, hide func(tag, data []byte), err error) {
	at.mu.Lock()
	defer at.mu.Unlock()
	if at.tokenKey == "" {
		if at.tokenKey = os.Getenv(tokenSecretEnv); !usableBinding(at.tokenKey) {
			if at.tokenKey, err = at.store.tokenKey(); err != nil {
				return nil, nil, err
			}
		}
	}
	mac := func(key, data []byte) []byte {
		sum := hmac.New(sha256.New, key)
		sum.Write(data)
		return sum.Sum(nil)
	}
	keyFor := func(use string) []byte { return mac([]byte(at.tokenKey), []byte(hashFields(use, at.scope, purpose))) }
	signing, hiding := keyFor("sign"), valueOf(aes.NewCipher(keyFor("hide")))
	return func(data []byte) []byte { return mac(signing, data)[:aes.BlockSize] },
		func(tag, data []byte) { cipher.NewCTR(hiding, tag).XORKeyStream(data, data) }, nil
}

// withToken ends a page. With no fields it is the last.
func (at checkpointScope) withToken(page jsonValue, purpose func() string, fields []string) (jsonValue, error) {
	token := jsonValue{name: "next_page_token"}
	if fields != nil {
		sign, hide, err := at.tokenKeys(purpose())
		if err != nil {
			return page, err
		}
		var data []byte
		for _, field := range fields {
			data = append(binary.BigEndian.AppendUint16(data, uint16(len(field))), field...)
		}
		tag := sign(data)
		hide(tag, data)
		token.scalar = stringScalar(base64.RawURLEncoding.EncodeToString(append(tag, data...)))
	}
	page.items = append(page.items, token, jsonValue{scalar: boolScalar(fields != nil), name: "has_more"})
	return page, nil
}

func (at checkpointScope) openToken(purpose, token string) (fields []string, err error) {
	sign, hide, err := at.tokenKeys(purpose)
	if err != nil {
		return nil, err
	}
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(token)
	if err != nil || len(sealed) <= aes.BlockSize {
		return nil, errPageToken
	}
	tag, data := sealed[:aes.BlockSize], sealed[aes.BlockSize:]
	if hide(tag, data); !hmac.Equal(sign(data), tag) {
		return nil, errPageToken
	}
	for len(data) > 0 {
		end := 2 + int(binary.BigEndian.Uint16(data))
		fields, data = append(fields, string(data[2:end])), data[end:]
	}
	return fields, nil
}

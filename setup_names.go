package main

import (
	"slices"
	"strings"
)

// This file judges by names which columns a person must review before a model sees them.

// A marker matches at the start of a word, so that phone finds phone_number and phoneNumber, and not microphone.
// One that ends in _ matches only the whole word, and one that starts with * matches anywhere.
var (
	// secretMarkers name what lets its holder in.
	secretMarkers = strings.Fields(`*passw *pwd pw_ psw pass_ passphrase passcode passkey passhash pwhash *secret *token
		tok_ key_ *apikey *accesskey *authkey privkey priv_ private psk_ *credential cred_ cookie session sess_ sid_ salt
		digest hash_ hashed hmac crypt_ crypted bcrypt encrypted cipher signature jwt bearer oauth auth_ authorization
		csrf xsrf nonce otp totp hotp mfa 2fa two_factor mnemonic seed_phrase recovery_code backup_code verification_code
		confirmation_code activation_code access_code invite_code invitation_code reset_code security_ pin_ dsn_
		connection_string conn_str database_url webhook_url`)
	// identityMarkers name a number that is private even where it serves as a key.
	identityMarkers = strings.Fields(`ssn social_security tax_id taxid tax_number tin_ nino passport national_id
		license_number licence_number license_no licence_no driver_licen driving_licen`)
	personalMarkers = strings.Fields(`*creditcard card cc_ ccn ccnum pan_ cvv cvc iban sort_code routing_number
		routing_no account_number account_no_ account_num_ acct_no_ acct_num bank payment_method payment_detail
		salary wage_
		*email mail_ mailing phone telephone *cellphone *homephone *workphone tel_ telno fax cell_ mob_ mobile msisdn
		*address addr_ street postal postcode post_code zip ip_ ipaddr ipv latitude longitude lat_ lng_ lon_
		*birth dob_ bday diagnos medical internal_note internal_memo`)
	defaultMarkers = slices.Concat(secretMarkers, identityMarkers, personalMarkers)

	// In a table that is named for something sensitive, a payload column holds that thing whatever its type,
	// and so may any text that is not a label.
	payloadMarkers = strings.Fields("value_ val_ code_ number_ num_ no_ data_ content_ payload_ amount_")
	labelNames     = strings.Fields(`name label title description status state type kind provider scope scopes role
		purpose brand currency country created_by updated_by`)
	// These tables hold values of any kind under a name, and secrets among them.
	settingMarkers = strings.Fields("setting_ config option_ variable_ env_ parameter_ property_")
)

// isMarked sees through a plural and a number, as in pins and tel2.
func isMarked(name string, markers []string) bool {
	words := nameWords(name)
	written := "_" + strings.Join(words, "_") + "_"
	for i, word := range words {
		words[i] = singular(strings.TrimRight(word, "0123456789"))
	}
	stemmed := "_" + strings.Join(words, "_") + "_"
	return slices.ContainsFunc(markers, func(marker string) bool {
		sought := strings.TrimPrefix("_"+marker, "_*")
		return strings.Contains(written, sought) || strings.Contains(stemmed, sought)
	})
}

// isMarkedTable leaves out the prefix that Django and others give their tables of users and groups.
func isMarkedTable(name string, ownMarkers []string) bool {
	name = strings.TrimPrefix(plainName(name), "auth_")
	return isMarked(name, slices.Concat(defaultMarkers, ownMarkers, []string{"vault", "keystore", "keyring"}))
}

func lastWord(name string) string {
	plain := plainName(name)
	return plain[strings.LastIndex(plain, "_")+1:]
}

// isSensitive judges a column by its own name, by its table's, and by what it refers to.
func (t *inspectedTable) isSensitive(c *column, ownMarkers []string) bool {
	if isMarked(c.name, ownMarkers) {
		return true
	}
	parentTable, parentColumn := t.parentOf(c.name)
	isSurrogateName := slices.Contains([]string{"id", "uuid"}, lastWord(c.name))
	isDeclaredKey := parentTable != "" || slices.Contains(t.PrimaryKey, c.name)
	switch {
	case isMarked(c.name, identityMarkers):
		return !(c.kind == kindInteger && isSurrogateName && parentTable != "" && nounOf(parentColumn) == "")
	case c.kind == kindInteger && (isSurrogateName || isDeclaredKey && lastWord(c.name) == "key"):
		return false // a serial number tells nothing of the row that it stands for
	case parentTable != "" && isMarked(parentColumn, defaultMarkers) && lastWord(parentColumn) != "id":
		return true // a copy of a natural key, such as an email address
	case isSurrogateName:
		return t.isSensitiveID(c, parentTable)
	case isMarked(c.name, defaultMarkers):
		return true
	case isMarkedTable(t.Name, ownMarkers):
		return isMarked(c.name, payloadMarkers) || mayHoldText(c) && !isLabel(c.name)
	}
	return isMarked(t.Name, settingMarkers) && isMarked(c.name, []string{"value_", "val_"})
}

// isSensitiveID judges an id that is no serial number. That of a session or a token may be the secret itself.
func (t *inspectedTable) isSensitiveID(c *column, parentTable string) bool {
	if slices.Contains(tenantNames, plainName(c.name)) {
		return false
	}
	keyOf := parentTable
	if keyOf == "" && nounOf(c.name) == "" {
		keyOf = t.Name
	}
	if isMarked(c.name, secretMarkers) || isMarked(strings.TrimPrefix(plainName(keyOf), "auth_"), secretMarkers) {
		return true
	}
	// Where nothing says that it is a key, an email_id may well be the address.
	isKey := parentTable != "" || c.kind == kindUUID || t.hasSoleKey(c.name) && tableIsCalled(t.Name, nounOf(c.name))
	return !isKey && isMarked(c.name, personalMarkers)
}

func isLabel(name string) bool {
	plain := plainName(name)
	isKnown := slices.Contains(labelNames, plain) || slices.Contains(conflictNames, plain)
	return isKnown || strings.HasSuffix(plain, "_at") // SQLite keeps times as text
}

func mayHoldText(c *column) bool {
	return slices.Contains([]columnKind{kindText, kindUUID, kindBinary, kindOther, kindAny}, c.kind)
}

// parentOf gives what a column's foreign key refers to, if it has one.
func (t *inspectedTable) parentOf(name string) (table, column string) {
	for _, key := range t.ForeignKeys {
		if place := slices.Index(key.Columns, name); place >= 0 {
			return key.ReferencedTable, key.ReferencedColumns[place]
		}
	}
	return "", ""
}

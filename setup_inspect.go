//go:build !minimal

package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"
)

type inspection struct {
	Engine        string           `json:"engine"`
	ServerVersion string           `json:"server_version"`
	CurrentUser   string           `json:"current_user"`
	InspectedAt   string           `json:"inspected_at"`
	WriteAccess   string           `json:"credential_can_write,omitempty"`
	Schemas       []string         `json:"schemas"`
	Tables        []inspectedTable `json:"tables"`
	Skipped       []skippedTable   `json:"skipped,omitempty"`
	Warnings      []string         `json:"warnings"`

	at                 *address // nil in an inspection that was read from a file
	access             writeAccess
	mayLackForeignKeys bool
}

// inspectedTable is a tableView, with what a person needs to choose its tools.
type inspectedTable struct {
	tableHeading
	Comment     string            `json:"comment,omitempty"`
	Writable    bool              `json:"writable"` // whether a guarded write is possible, given the grants
	Columns     []inspectedColumn `json:"columns"`
	PrimaryKey  []string          `json:"primary_key"`
	Uniques     []inspectedIndex  `json:"unique_constraints"`
	ForeignKeys []foreignKey      `json:"foreign_keys"`
	Indexes     []inspectedIndex  `json:"indexes"`
	Suggestions tableSuggestions  `json:"suggestions"`

	described  *table // nil in an inspection that was read from a file
	hiddenKeys int    // the foreign keys that the blacklist keeps out of sight
}

type tableSuggestions struct {
	Tenant      []string `json:"tenant_columns"`
	Conflict    []string `json:"conflict_columns"`
	Sensitive   []string `json:"sensitive_columns"`
	Unsupported []string `json:"unsupported_columns"`
	Visible     []string `json:"default_visible_columns"`
}

type inspectedColumn struct {
	Name        string    `json:"name"`
	DataType    string    `json:"data_type"`
	Comment     string    `json:"comment,omitempty"`
	Nullable    bool      `json:"nullable"`
	Default     string    `json:"default,omitempty"`
	Generated   bool      `json:"generated"`
	Required    bool      `json:"required"` // an insert must give it, unless a trigger does
	Position    int       `json:"ordinal_position"`
	Argument    *argument `json:"argument,omitempty"` // how a tool would take a value for it
	Suggestions struct {
		Tenant        bool `json:"tenant"`
		Conflict      bool `json:"conflict"`
		Sensitive     bool `json:"sensitive"`
		Immutable     bool `json:"immutable"`
		LargeOrBinary bool `json:"large_or_binary"`
	} `json:"suggestions"`

	described *column // nil in an inspection that was read from a file
}

var (
	// These may be a document's own edition, or a flag.
	unclearVersionNames = strings.Fields("version modified updated etag")
	// conflictNames are in the order of preference. A lock counter beats a time, since the application's own
	// optimistic locking checks it.
	conflictNames = append(strings.Fields(`lock_version row_version updated_at modified_at updated_on modified_on
		last_update last_updated last_updated_at last_modified last_modified_at date_modified date_updated modified_date
		update_time`), unclearVersionNames...)
)

// inspectDatabase reads the catalog and no row. Markers add to the default ones.
func inspectDatabase(ctx context.Context, at *address, schema string, markers []string, hidden blacklist) (
	*inspection, error) {
	l, err := openLink(ctx, at, time.Minute)
	if err != nil {
		return nil, err
	}
	defer l.close()
	return inspectThrough(ctx, l, schema, markers, hidden)
}

func inspectThrough(ctx context.Context, l *link, schema string, markers []string, hidden blacklist) (
	*inspection, error) {
	found, err := l.survey(ctx, schema)
	if err != nil {
		return nil, err
	}
	hidden, err = l.widen(hidden)
	if err != nil {
		return nil, err
	}
	report := &inspection{
		Engine:        l.engine,
		ServerVersion: found.version,
		CurrentUser:   found.user,
		InspectedAt:   nowInstant(),
		WriteAccess:   found.writeAccess.blocking(),
		at:            l.at,
		access:        found.writeAccess,
		Schemas:       []string{},
		Tables:        []inspectedTable{},
		Warnings:      []string{},
	}
	for _, t := range found.tables {
		if !slices.Contains(report.Schemas, t.schema) {
			report.Schemas = append(report.Schemas, t.schema)
		}
	}
	var ownMarkers []string
	for _, marker := range markers {
		ownMarkers = append(ownMarkers, cmp.Or(plainName(marker), marker))
	}
	for _, view := range withoutHidden(viewsOf(found.tables), hidden) {
		t := inspectTable(view, found, hidden, ownMarkers)
		t.markRequired(found.defaults, l.returnsRows())
		report.Tables = append(report.Tables, t)
	}
	for _, odd := range found.skipped {
		if !hidden.hidesTable(odd.Schema, odd.Name) {
			report.Skipped = append(report.Skipped, odd)
			report.Warnings = append(report.Warnings, odd.String()+".")
		}
	}
	if report.WriteAccess != "" {
		report.Warnings = append(report.Warnings, "This credential is not read-only: "+report.WriteAccess+".")
	}
	if notice := found.writeAccess.notice(); notice != "" {
		report.Warnings = append(report.Warnings, notice)
	}
	if len(report.Tables) == 0 {
		report.Warnings = append(report.Warnings,
			"It can read no table. Check the database in the URL, --schema, and its SELECT grants.")
	}
	return report, nil
}

// inspectForTenants applies no blacklist, which would hide foreign keys that tell what a tenant column means.
func inspectForTenants(ctx context.Context, reader *link, schemas []string) (*inspection, error) {
	return inspectSchemas(ctx, reader, schemas, blacklist{})
}

func inspectSchemas(ctx context.Context, reader *link, schemas []string, hidden blacklist) (*inspection, error) {
	if reader.engine != engineMySQL || len(schemas) == 0 { // only there does "" mean a single schema
		schemas = []string{""}
	}
	all := &inspection{Engine: reader.engine, mayLackForeignKeys: reader.mariadb}
	for _, schema := range schemas {
		found, err := inspectThrough(ctx, reader, schema, nil, hidden)
		if err != nil {
			return nil, err
		}
		all.Tables = append(all.Tables, found.Tables...)
	}
	return all, nil
}

// adviseOnKeys adds to the refusal of a tenant column, where the inspection may have missed a foreign key.
func (i *inspection) adviseOnKeys(refusal *fault) *fault {
	if i == nil || !i.mayLackForeignKeys {
		return refusal
	}
	return refusal.advising("%s If foreign keys show that they mean the same, grant the reader REFERENCES "+
		"on both tables: MariaDB hides those keys from a user who has only column grants.", refusal.next)
}

func inspectTable(view tableView, found *survey, hidden blacklist, ownMarkers []string) inspectedTable {
	t := inspectedTable{
		tableHeading: view.tableHeading,
		Comment:      found.comments[columnPath{schema: view.Schema, table: view.Name}],
		Writable:     view.described.canRollBack,
		PrimaryKey:   []string{},
		Uniques:      []inspectedIndex{},
		ForeignKeys:  shownForeignKeys(found, tablePath{view.Schema, view.Name}, hidden),
		Indexes:      view.Indexes,
		described:    view.described,
	}
	t.hiddenKeys = len(found.foreignKeys[tablePath{view.Schema, view.Name}]) - len(t.ForeignKeys)
	for _, i := range view.Indexes {
		switch {
		case i.primary:
			t.PrimaryKey = i.Columns
		case i.Unique:
			t.Uniques = append(t.Uniques, i)
		}
	}
	for place, shown := range view.Columns {
		c := t.inspectColumn(shown.described, ownMarkers)
		c.Position = place + 1
		c.Comment = found.comments[t.pathOf(c.Name)]
		if !c.Suggestions.Sensitive { // or its default may be a secret itself
			c.Default = found.defaults[t.pathOf(c.Name)]
		}
		t.Columns = append(t.Columns, c)
	}
	t.Suggestions = suggestionsFor(t.Columns)
	return t
}

// markRequired counts a key as required when the database would not say what its default had put there.
func (t *inspectedTable) markRequired(defaults map[columnPath]string, returnsRows bool) {
	for i := range t.Columns {
		c := &t.Columns[i]
		value, hasDefault := defaults[t.pathOf(c.Name)]
		switch {
		case c.Generated || value == numberedDefault:
		case slices.Contains(t.PrimaryKey, c.Name):
			c.Required = !hasDefault || !returnsRows
		default:
			c.Required = !hasDefault && !c.Nullable
		}
	}
}

// shownForeignKeys leaves out each of a table's keys that would name something hidden.
func shownForeignKeys(found *survey, child tablePath, b blacklist) []foreignKey {
	shown := []foreignKey{}
	for _, key := range found.foreignKeys[child] {
		own := inspectedIndex{Name: key.Name, Columns: key.Columns}
		parents := inspectedIndex{Columns: key.ReferencedColumns}
		namesHidden := b.hidesTable(key.ReferencedSchema, key.ReferencedTable) ||
			own.mentions(b.hiddenColumns(child.schema, child.table)) ||
			parents.mentions(b.hiddenColumns(key.ReferencedSchema, key.ReferencedTable))
		if !namesHidden {
			shown = append(shown, key)
		}
	}
	return shown
}

// inspectColumn needs the table's keys.
func (t *inspectedTable) inspectColumn(c *column, ownMarkers []string) inspectedColumn {
	inspected := inspectedColumn{
		Name:      c.name,
		DataType:  c.typeName,
		Nullable:  c.nullable,
		Generated: c.generated,
		Argument:  argumentFor(c),
		described: c,
	}
	name := plainName(c.name)
	isKey := slices.Contains(t.PrimaryKey, c.name)
	flags := &inspected.Suggestions
	flags.Tenant = slices.Contains(tenantNames, name)
	flags.Conflict = slices.Contains(conflictNames, name) && mayBeVersion(c, name) && !isKey
	flags.Sensitive = t.isSensitive(c, ownMarkers)
	flags.Immutable = c.generated || flags.Tenant || isKey || name == "created_at"
	flags.LargeOrBinary = isLargeOrBinary(c)
	return inspected
}

func suggestionsFor(columns []inspectedColumn) tableSuggestions {
	namesOf := func(belongs func(c inspectedColumn) bool) []string {
		names := []string{}
		for _, c := range columns {
			if belongs(c) {
				names = append(names, c.Name)
			}
		}
		return names
	}
	s := tableSuggestions{
		Tenant:      namesOf(func(c inspectedColumn) bool { return c.Suggestions.Tenant }),
		Conflict:    namesOf(func(c inspectedColumn) bool { return c.Suggestions.Conflict }),
		Sensitive:   namesOf(func(c inspectedColumn) bool { return c.Suggestions.Sensitive }),
		Unsupported: namesOf(func(c inspectedColumn) bool { return isUnsupportedColumn(c.described) }),
		Visible: namesOf(func(c inspectedColumn) bool {
			return !c.Suggestions.Sensitive && !c.Suggestions.LargeOrBinary && !isUnsupportedColumn(c.described)
		}),
	}
	sortByPreference(s.Tenant, tenantNames)
	sortByPreference(s.Conflict, conflictNames)
	return s
}

func sortByPreference(names, preferred []string) {
	slices.SortFunc(names, func(a, b string) int {
		return slices.Index(preferred, plainName(a)) - slices.Index(preferred, plainName(b))
	})
}

// typeToJudgeBy is "" for a list of labels, since enum('JSON') is no document, and geo_region no geometry.
func typeToJudgeBy(c *column) string {
	if c.kind == kindEnum || c.kind == kindSet {
		return ""
	}
	return strings.ToLower(c.typeName)
}

func isUnsupportedColumn(c *column) bool {
	typeName := typeToJudgeBy(c)
	isSpatial := strings.HasPrefix(typeName, "geo") || strings.HasPrefix(typeName, "vector")
	return c.opaque || isSpatial
}

func isLargeOrBinary(c *column) bool {
	typeName := typeToJudgeBy(c)
	isDocument := c.mayBeJSON || strings.Contains(typeName, "json") || typeName == "xml" || typeName == "hstore"
	return c.kind == kindBinary || isDocument || strings.Contains(typeName, "vector")
}

// mayBeVersion keeps out a text column called version, which is more often a product's, and a flag called updated.
func mayBeVersion(c *column, name string) bool {
	switch c.kind {
	case kindTimestamp:
		return true
	case kindInteger:
		return !c.flag
	case kindText:
		return name == "etag" || strings.HasSuffix(name, "_at")
	}
	return false
}

// argumentFor takes exact numbers as text, since a client may round a JSON number.
func argumentFor(c *column) *argument {
	switch {
	case c.kind == kindBool || c.flag:
		return &argument{Type: "boolean"}
	case c.kind == kindFloat || c.kind == kindInteger && (!c.wide || c.engine == engineSQLite):
		return &argument{Type: "number"}
	case c.kind == kindEnum:
		labels := make([]scalar, len(c.labels))
		for i, label := range c.labels {
			labels[i] = stringScalar(label)
		}
		return &argument{Type: "string", Enum: labels}
	}
	return &argument{Type: "string", MaxLength: min(cmp.Or(c.maxChars, 500), 500)}
}

// table finds name or schema.name. It forgives case, when that leaves one table.
func (i *inspection) table(schema, name string) (*inspectedTable, error) {
	isCalledSo := func(t inspectedTable) bool { return t.Name == name && (schema == "" || t.Schema == schema) }
	if !slices.ContainsFunc(i.Tables, isCalledSo) { // a dot may be part of the name
		var itsSchema string
		itsSchema, name = splitTableName(name)
		schema = cmp.Or(itsSchema, schema)
	}
	var names []string
	var exact, loose []*inspectedTable
	for n := range i.Tables {
		t := &i.Tables[n]
		if schema != "" && t.Schema != schema {
			continue
		}
		names = append(names, t.Name)
		switch {
		case t.Name == name:
			exact = append(exact, t)
		case strings.EqualFold(t.Name, name):
			loose = append(loose, t)
		}
	}
	matches := exact
	if matches == nil {
		matches = loose
	}
	isIt := func(odd skippedTable) bool { return odd.Name == name && (schema == "" || odd.Schema == schema) }
	if at := slices.IndexFunc(i.Skipped, isIt); at >= 0 && len(exact) == 0 {
		return nil, errSetup.saying("%s", i.Skipped[at]).advising("Mend it in the database, or choose another table.")
	}
	if len(matches) == 0 {
		return nil, errSetup.saying("the credential can read no table %s%s", quoteName(name), suggestion(name, names)).
			advising("List them with `countersign inspect`. %s", lacksGrant)
	}
	if len(matches) > 1 {
		return nil, errSetup.saying("%s could be %s or %s", name, matches[0].fullName(), matches[1].fullName()).
			advising("Give it as schema.table.")
	}
	return matches[0], nil
}

func (t *inspectedTable) columnNames() (names []string) {
	for _, c := range t.Columns {
		names = append(names, c.Name)
	}
	return names
}

func (t *inspectedTable) column(name string) *inspectedColumn {
	for n := range t.Columns {
		if t.Columns[n].Name == name {
			return &t.Columns[n]
		}
	}
	return nil
}

// tableAt returns nil for a table that was not inspected, and where there is no inspection.
func (i *inspection) tableAt(at columnPath) *inspectedTable {
	if i == nil {
		return nil
	}
	for n := range i.Tables { // most names are spelt exactly, and folding them all is slow
		t := &i.Tables[n]
		if t.Name == at.table && t.Schema == at.schema {
			return t
		}
	}
	for n := range i.Tables {
		t := &i.Tables[n]
		if i.Engine == engineSQLite && strings.EqualFold(t.Name, at.table) && t.Schema == at.schema {
			return t
		}
	}
	return nil
}

// columnLike forgives case, as MySQL and SQLite do, and takes a table that was not inspected.
func (t *inspectedTable) columnLike(name string) *inspectedColumn {
	if t == nil {
		return nil
	}
	if exact := t.column(name); exact != nil {
		return exact
	}
	for n := range t.Columns {
		if strings.EqualFold(t.Columns[n].Name, name) {
			return &t.Columns[n]
		}
	}
	return nil
}

func (t *inspectedTable) hasSoleKey(name string) bool {
	return t != nil && len(t.PrimaryKey) == 1 && strings.EqualFold(t.PrimaryKey[0], name)
}

func (t *inspectedTable) pathOf(column string) columnPath {
	return columnPath{t.Schema, t.Name, column}
}

// The rest of this file judges by names which columns a person must review before a model sees them.

// A marker matches at the start of a word, so that phone finds phone_number and phoneNumber, and not microphone.
// One that ends in _ matches only the whole word, and one that starts with * matches anywhere,
// as does one with letters outside ASCII.
var (
	// secretMarkers name what lets its holder in.
	secretMarkers = strings.Fields(`*passw *pwd pw_ psw pass_ passphrase passcode passkey passhash pwhash *secret
		*token tok_ key_ *apikey *accesskey *authkey privkey priv_ private psk_ *credential cred_ cookie session
		sess_ sid_ salt digest hash_ hashed hmac crypt_ crypted bcrypt encrypted cipher signature jwt bearer oauth
		auth_ authorization csrf xsrf nonce otp totp hotp mfa 2fa two_factor mnemonic seed_phrase recovery_code
		backup_code verification_code confirmation_code activation_code access_code invite_code invitation_code
		reset_code security_ pin_ dsn_ connection_string conn_str database_url webhook_url
		kennwort mot_de_passe contraseña senha_ hasło пароль 密码 密碼 密钥 令牌 パスワード 비밀번호`)
	// identityMarkers name a number that is private even where it serves as a key.
	identityMarkers = strings.Fields(`ssn social_security tax_id taxid tax_number tin_ nino passport national_id
		license_number licence_number license_no licence_no driver_licen driving_licen 身份证`)
	personalMarkers = strings.Fields(`*creditcard card cc_ ccn ccnum pan_ cvv cvc iban sort_code routing_number
		routing_no account_number account_no_ account_num_ acct_no_ acct_num bank payment_method payment_detail
		salary wage_
		*email mail_ mailing phone telephone *cellphone *homephone *workphone tel_ telno fax cell_ mob_ mobile msisdn
		*address addr_ street postal postcode post_code zip ip_ ipaddr ipv latitude longitude lat_ lng_ lon_
		*birth dob_ bday diagnos medical internal_note internal_memo
		e_mail straße téléphone teléfono dirección телефон адрес 电话 電話 手机 邮箱 地址 住所 メール`)
	defaultMarkers = slices.Concat(secretMarkers, identityMarkers, personalMarkers)

	// In a table that is named for something sensitive, a payload column holds that thing whatever its type,
	// and so may any text that is not a label.
	payloadMarkers = strings.Fields("value_ val_ code_ number_ num_ no_ data_ content_ payload_ amount_")
	labelNames     = strings.Fields(`name label title description status state type kind provider scope scopes role
		purpose brand currency country created_by updated_by`)
	// These tables hold values of any kind under a name, and secrets among them.
	settingMarkers = strings.Fields("setting_ config option_ variable_ env_ parameter_ property_")
	// documentNames end the name of text that holds a whole document, with keys to other services inside it.
	documentNames = strings.Fields("config configuration settings headers certificate cert")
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
		return strings.Contains(written, sought) || strings.Contains(stemmed, sought) ||
			!isIdentifier("_"+marker) && strings.Contains(strings.ToLower(name), strings.ToLower(marker))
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
		isMadeUp := c.kind == kindInteger || c.kind == kindUUID
		refersToRow := isMadeUp && isSurrogateName && parentTable != "" && nounOf(parentColumn) == ""
		return !refersToRow
	case c.kind == kindInteger && (isSurrogateName || isDeclaredKey && lastWord(c.name) == "key"):
		return false // a serial number tells nothing of the row that it stands for
	case parentTable != "" && isMarked(parentColumn, defaultMarkers) && lastWord(parentColumn) != "id":
		return true // a copy of a natural key, such as an email address
	case isSurrogateName:
		return t.isSensitiveID(c, parentTable)
	case isMarked(c.name, defaultMarkers):
		return true
	case mayHoldText(c) && slices.Contains(documentNames, lastWord(c.name)):
		return true
	case isMarked(t.Name, []string{"webhook"}) && isMarked(c.name, []string{"url_", "uri_"}): // which is its own key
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

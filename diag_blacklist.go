package main

import (
	"path/filepath"
	"slices"
	"strings"
)

// readLeniently also takes a config whose only fault is that it breaks its own blacklist. It never returns a nil config.
func readLeniently(path string) (*config, jsonValue, error) {
	document, err := readConfigDocument(path)
	if err != nil {
		return new(config), document, err
	}
	cfg, report := checkConfig(toJSON(document))
	if slices.ContainsFunc(report.Errors, func(v violation) bool { return !isBlacklistViolation(v) }) {
		return cfg, document, report.refusal(cfg)
	}
	return cfg, document, nil
}

// changeBlacklist adds or removes TABLE, or TABLE.COLUMN. It adds nothing that would stop the config from loading.
func changeBlacklist(path string, isColumn, add bool, name string) error {
	folder, err := lockFolder(filepath.Dir(path))
	if err != nil {
		return fileFault(err)
	}
	defer folder.Close()
	_, document, err := readLeniently(path)
	if err != nil {
		return err
	}
	root, entry := document.ensure("blacklist", jsonObject), name
	list := root.ensure("tables", jsonArray)
	if dot := strings.LastIndex(name, "."); isColumn && dot < 0 {
		return errUsage.saying("name the column as TABLE.COLUMN")
	} else if isColumn {
		list, entry = root.ensure("columns", jsonObject).ensure(name[:dot], jsonArray), name[dot+1:]
	}
	if containsFold(list.texts(), entry) == add {
		return errSetup.saying("%s is %s the blacklist", name, choose(add, "already on", "not on")).advising("See `countersign blacklist list`.")
	} else if list.items = slices.DeleteFunc(list.items, func(item jsonValue) bool { return strings.EqualFold(item.text, entry) }); add {
		list.items = append(list.items, textMember("", entry))
		if cfg, report := checkConfig(toJSON(document)); !report.OK {
			return report.refusal(cfg).saying("that would leave the config invalid, so nothing was changed").advising("Correct the name, or first take it out of those capabilities.")
		}
	} else if isColumn && len(list.items) == 0 {
		root.set("columns", root.get("columns").without(list.name))
	}
	_, err = saveFiles([]plannedFile{{path: path, data: readableJSON(document)}})
	return err
}

// hideInCaches may fail: a cache is filtered again whenever it is read.
func (d *diagnosis) hideInCaches() {
	for d.source = range d.cfg.Sources {
		if cached := d.cachedSchema(); cached != nil {
			saveLocal(d.cfg.dir, d.cacheName(), cached)
		}
	}
}

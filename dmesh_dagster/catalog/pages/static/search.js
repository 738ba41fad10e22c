// The search box. Its index is loaded on first use, and users' text is only ever set as text.
(() => {
  "use strict";
  const MOST_SHOWN = 40;
  const WEIGHTS = { product: 6, term: 5, team: 4, domain: 3, dashboard: 3, column: 0 };
  const root = document.documentElement.dataset.root;
  const box = document.querySelector(".search");
  const [input, panel, status, list] = ["input", ".found", "[role=status]", "#results"].map((selector) =>
    box.querySelector(selector),
  );
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  let loading;
  let chosen = 0;

  // `customerID`, `customer_id` and `Customer id` are the same words, with or without accents.
  const wordsOf = (text) =>
    text
      .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
      .normalize("NFKD")
      .replace(/\p{M}/gu, "")
      .toLowerCase()
      .match(/[\p{L}\p{N}]+/gu) ?? [];
  const spaced = (text) => ` ${wordsOf(text).join(" ")} `;

  function load() {
    return (loading ??= new Promise((resolve) => {
      const onload = () =>
        resolve(
          window.dmeshIndex.map(([kind, name, where, text, other, page]) => {
            const fields = [[spaced(name), 8], [spaced(other), 5], [spaced(text), 2], [spaced(where), 1]];
            return { kind, name, where, text, page, fields, joined: wordsOf(name).join("") };
          }),
        );
      document.head.append(make("script", { src: `${root}static/index.js`, onload, onerror: () => resolve(null) }));
    }));
  }

  function score(entry, words) {
    let total = 0;
    let isOwn = false; // a column is not found by its table's name alone
    for (const word of words) {
      const singular = word.length > 3 ? word.replace(/s$/, "") : word;
      const points = entry.fields.map(([text, weight]) => {
        if (text.includes(` ${word} `)) return 3 * weight;
        return text.includes(` ${singular}`) ? 2 * weight : text.includes(word) ? weight / 2 : 0;
      });
      const best = Math.max(...points, entry.joined.includes(word) ? 4 : 0);
      if (!best) return 0;
      total += best;
      isOwn ||= entry.kind !== "column" || best > points[3];
    }
    const isExact = entry.joined === words.join("");
    return isOwn ? total + WEIGHTS[entry.kind] + (isExact ? 4 : 0) - entry.name.length / 100 : 0;
  }

  function marked(text, words) {
    const span = make("span");
    const parts = text.split(new RegExp(`(${words.join("|")})`, "iu"));
    span.append(...parts.map((part, n) => (n % 2 ? make("mark", { textContent: part }) : part)));
    return span;
  }

  function option({ kind, name, where, text, page }, words, number) {
    const link = make("a", { href: root + page, id: `result-${number}`, role: "option", tabIndex: -1 });
    const plain = (textContent) => make("span", { textContent });
    link.append(plain(kind), marked(name, words), plain(where), marked(text, words));
    return link;
  }

  function choose(number) {
    const options = [...list.children];
    chosen = (number + options.length) % (options.length || 1);
    options.forEach((each, n) => (each.ariaSelected = n === chosen));
    input.setAttribute("aria-activedescendant", options[chosen]?.id ?? "");
    options[chosen]?.scrollIntoView({ block: "nearest" });
  }

  function show(isOpen) {
    panel.hidden = !isOpen;
    input.ariaExpanded = isOpen;
  }

  async function search() {
    const entries = await load();
    const words = wordsOf(input.value);
    const found = (words.length && entries ? entries : [])
      .map((entry) => [score(entry, words), entry])
      .filter(([points]) => points > 0)
      .sort(([a], [b]) => b - a);
    list.replaceChildren(...found.slice(0, MOST_SHOWN).map(([, entry], n) => option(entry, words, n)));
    const more = found.length > MOST_SHOWN ? `. These are the best ${MOST_SHOWN}: add a word to narrow it down.` : "";
    status.textContent = found.length ? `${found.length.toLocaleString("en")} found${more}` : "Nothing has all of these words.";
    if (!entries) status.textContent = "The search index, static/index.js, could not be loaded.";
    show(words.length > 0 && document.activeElement === input);
    choose(0);
  }

  input.addEventListener("focus", search);
  input.addEventListener("input", search);
  input.addEventListener("blur", () => show(false));
  input.addEventListener("keydown", async ({ key, isComposing }) => {
    if (key === "Escape") show(false);
    if (key !== "Enter" || isComposing) return;
    await load(); // what was typed may not have been searched for yet
    list.children[chosen]?.click();
  });
  document.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.target === input && step) choose(chosen + step);
    else if (event.key === "/" && !event.target.matches("input, select") && !event.ctrlKey && !event.metaKey) input.focus();
    else return;
    event.preventDefault();
  });
  panel.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the focus, so the click lands
  list.addEventListener("click", () => input.blur());
  box.hidden = false;
})();

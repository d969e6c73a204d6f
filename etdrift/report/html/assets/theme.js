// Before the first paint. A browser may refuse storage to a page in a folder.
try {
  document.documentElement.style.colorScheme = localStorage.getItem("etdrift-theme") ?? "";
} catch {}

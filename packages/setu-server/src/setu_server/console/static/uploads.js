// Sends the chosen file straight to the API, which writes it to disk as it comes.
window.setuUpload = (inputId, barId, url) =>
  new Promise((resolve) => {
    const [input, bar] = [inputId, barId].map((id) => document.getElementById(id));
    const request = new XMLHttpRequest();
    request.upload.onprogress = ({ loaded, total }) => {
      if (!input.isConnected) request.abort(); // its dialog was closed
      bar.value = loaded / total;
    };
    request.onloadend = () => resolve({ status: request.status, reply: request.response });
    request.open("PUT", url);
    request.responseType = "json";
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.send(input.files[0]);
  });
